/* The peer dies. */
#include "test/faults/rig/usage.h"
#include "test/faults/scenes.h"

static void kill_side(struct side *victim)
{
    t_kill(victim->process);
}

static const struct fault death = {kill_side};

T_CASE(kill_in_handshake)
{
    scene_handshake(&death);
}

T_CASE(kill_target_in_transfer)
{
    scene_target_in_transfer(&death);
}

T_CASE(kill_initiator_in_transfer)
{
    scene_initiator_in_transfer(&death);
}

T_CASE(kill_before_notification)
{
    scene_before_notification(&death);
}

T_CASE(kill_spares_other_peers)
{
    scene_bystander(&death);
}

T_CASE(kill_before_load)
{
    struct side *survivor = SIDE_HERE("survivor");
    struct side *victim = SIDE_APART("victim");

    t_kill(victim->process);
    side_load(survivor, victim);
    ASK(survivor, prepare_whole, HAUL_WRITE);
    ASK(survivor, post, 0);
    CHECK_STATUS(haul->xfer_wait(survivor->xfer, SECOND * t_config.scale), HAUL_ELOST);
}

/* Each visitor dies one pass of its progress loop later than the last, until one gets through. */
T_CASE(kill_initiator_at_each_step)
{
    struct side *target = SIDE_HERE("target", .size = 64 * KIB);
    struct side *first = SIDE_APART("first", .size = 64 * KIB);
    int64_t status = HAUL_PENDING;

    side_load(first, target);
    expect_working(first, target);

    int64_t descriptors = usage_of(0).descriptors;

    for (int steps = 0; status == HAUL_PENDING; steps += 1 + steps / 8) {
        struct side *victim = SIDE_APART("victim", "progress_thread=off", .size = 64 * KIB);

        t_context("killing after %d steps", steps);
        side_load(victim, target);
        ASK(victim, prepare_whole, HAUL_WRITE);
        status = ASK(victim, post, 0);
        for (int i = 0; i < steps && status == HAUL_PENDING; i++) {
            t_sleep(2 * MS * t_config.scale);
            status = ASK(victim, progress, 0);
        }
        t_kill(victim->process);
        descriptors++; /* its side channel */
    }
    CHECK_EQ(status, HAUL_OK);
    CHECK_SOON(usage_of(0).descriptors <= descriptors);
    expect_working(first, target);
}

/* UCX is left in the middle of a message, with input to read, so a send is what finds the death. */
T_CASE(kill_under_a_half_sent_message)
{
    /* The defaults of a machine without RDMA devices, and of one with them. */
    static const char *const wrappers[][4] = {
        {"env", "UCX_TCP_SNDBUF=64k", "UCX_ZCOPY_THRESH=inf", NULL},
        {"env", "UCX_TCP_SNDBUF=64k", "UCX_ZCOPY_THRESH=4K", NULL},
    };

    if (strcmp(t_config.engine, "ucx"))
        t_skip("it concerns UCX over TCP");
    for (int i = 0; i < 8; i++) {
        struct side *survivor = SIDE_APART("survivor", .wrapper = wrappers[i % 2]);
        struct side *victim = SIDE_APART("victim");

        side_load(survivor, victim);
        start_endless(survivor, victim, HAUL_READ);
        ASK(survivor, prepare_endless, HAUL_WRITE);
        ASK(survivor, post, 0);
        linger();
        t_freeze(survivor->process);
        t_kill(victim->process);
        t_thaw(survivor->process);
        CHECK(ASK(survivor, finish, 0) < 0);
        t_cleanup();
    }
}
