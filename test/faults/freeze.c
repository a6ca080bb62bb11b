/* The peer stops, by SIGSTOP, and its kernel keeps the connections open. */
#include "test/faults/rig/usage.h"
#include "test/faults/scenes.h"

static void freeze_side(struct side *victim)
{
    t_freeze(victim->process);
}

static void thaw_side(struct side *victim)
{
    t_thaw(victim->process);
}

static const struct fault freeze = {freeze_side, thaw_side};

T_CASE(freeze_in_handshake)
{
    scene_handshake(&freeze);
}

T_CASE(freeze_target_in_transfer)
{
    scene_target_in_transfer(&freeze);
}

T_CASE(freeze_initiator_in_transfer)
{
    scene_initiator_in_transfer(&freeze);
}

T_CASE(freeze_before_notification)
{
    scene_before_notification(&freeze);
}

T_CASE(freeze_and_retry)
{
    scene_retry(&freeze);
}

T_CASE(freeze_spares_other_peers)
{
    scene_bystander(&freeze);
}

/* While nothing is awaited, silence is no fault. Once something is, the deadline starts. */
T_CASE(freeze_counts_only_while_awaited)
{
    struct side *survivor = SIDE_HERE("survivor", short_timeout_option());
    struct side *victim = SIDE_APART("victim", short_timeout_option());

    side_load(survivor, victim);
    expect_working(survivor, victim);
    /* Over TCP the last frames are awaited until acknowledged, which a ping brings about by now. */
    t_sleep(short_timeout() * 2 / 3);
    t_freeze(victim->process);
    t_sleep(short_timeout() * 3 / 2);
    CHECK_EQ(t_peer_info(survivor->peer).state, HAUL_PEER_CONNECTED);
    ASK(survivor, prepare_whole, HAUL_WRITE);
    CHECK_POSTED(ASK(survivor, post, 0));
    linger();
    t_thaw(victim->process);
    ASK(survivor, expect_end, HAUL_OK);
    ASK(victim, expect_done, 0);

    t_freeze(victim->process);
    CHECK_POSTED(ASK(survivor, post, 0));

    /* A direct path may finish without the target. */
    int status = haul->xfer_wait(survivor->xfer, short_timeout() + SECOND * t_config.scale);

    CHECK_THAT(status == HAUL_ELOST || status == HAUL_OK, "%s", haul->status_name(status));
    t_thaw(victim->process);
    if (status == HAUL_OK)
        ASK(victim, expect_filled, survivor->card.seed);
}

/* The one that slept must not blame a peer whose answers are waiting to be read. */
T_CASE(freeze_of_the_watcher_blames_nobody)
{
    struct side *target = SIDE_HERE("target");
    struct side *watcher = SIDE_APART("watcher", short_timeout_option(), HAUL_AGENT_PEER_EVENTS);

    side_load(watcher, target);
    start_endless(watcher, target, HAUL_WRITE);
    t_freeze(watcher->process);
    t_sleep(short_timeout() * 3 / 2);
    t_thaw(watcher->process);
    linger();
    insist(watcher, call_cancel, 0);
    ASK(watcher, expect_end, HAUL_ECANCELED);
    expect_working(watcher, target);
}

T_CASE(freeze_is_awaited_asleep)
{
    struct side *survivor = SIDE_HERE("survivor");
    struct side *victim = SIDE_APART("victim");

    side_load(survivor, victim);
    expect_working(survivor, victim);
    t_freeze(victim->process);
    ASK(survivor, prepare_whole, HAUL_WRITE);
    CHECK_POSTED(ASK(survivor, post, 0));
    linger();
    CHECK_SOON(usage_cpu(0, 100 * MS) < 0.02 * t_config.scale);
    CHECK_EQ(t_peer_info(survivor->peer).state, HAUL_PEER_CONNECTED);
    t_thaw(victim->process);
    ASK(survivor, expect_end, HAUL_OK);
    ASK(victim, expect_done, 0);
    ASK(victim, expect_filled, survivor->card.seed);
}
