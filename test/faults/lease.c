/* A lease ends while its holder is frozen, killed or cut off. */
#include "test/faults/rig/net.h"
#include "test/faults/scenes.h"

#define ID 4711

struct cast {
    struct side *owner;
    struct side *holder;
};

static STEP(post_leased)
{
    return haul->xfer_post(me->xfer, T_POST(.flags = HAUL_POST_NOTIFY | HAUL_POST_SIGNAL_ADD,
                                            .signal_address = me->far.counter, .signal_value = 1,
                                            .lease = ID));
}

/* Returns once the bytes of an endless transfer under the lease arrive. */
static struct cast start(uint32_t op, const char *options, bool own_host)
{
    struct cast cast = {SIDE_HERE("owner", options), SIDE_APART("holder", .own_host = own_host)};
    struct haul_lease_params lease = {sizeof(lease), .id = ID, .duration_us = HAUL_FOREVER};
    bool write = op == HAUL_WRITE;

    CHECK_OK(haul->lease_open(cast.owner->agent, &lease, NULL));
    side_load(cast.holder, cast.owner);
    ASK(write ? cast.owner : cast.holder, allow_overlapping_access, 0);
    ASK(cast.holder, prepare_endless, op);
    CHECK_EQ(ASK(cast.holder, post_leased, 0), HAUL_PENDING);
    CHECK_SOON(ASK(write ? cast.owner : cast.holder, ends_with,
                   (write ? cast.holder : cast.owner)->card.seed));
    return cast;
}

static bool is_busy(const struct cast *cast)
{
    int status = haul->lease_revoke(cast->owner->agent, ID, 20 * MS);

    CHECK_THAT(status == HAUL_OK || status == HAUL_EBUSY, "%s", haul->last_error());
    if (status)
        CHECK_HAS(haul->last_error(), "\"holder\" may still be copying under lease 4711");
    return status;
}

static void await_end(const struct cast *cast)
{
    const struct haul_event *event = await_event(cast->owner->agent, HAUL_EVENT_LEASE_ENDED);

    CHECK_EQ(event->lease, ID);
    CHECK_EQ(event->status, HAUL_OK);
    CHECK(!is_busy(cast));
}

static uint64_t canary_of(const struct cast *cast)
{
    return cast->owner->card.seed + CANARY;
}

static void check_untouched(const struct cast *cast)
{
    linger();
    ASK(cast->owner, expect_filled, canary_of(cast));
    ASK(cast->owner, expect_unannounced, 0);
}

/* True if the revocation was busy. Then the holder is killed, or else thawed. */
static bool revoke_frozen(uint32_t op, bool kill)
{
    struct cast cast = start(op, NULL, false);

    t_freeze(cast.holder->process);

    bool busy = is_busy(&cast);

    if (busy) {
        CHECK(strcmp(t_config.path, "local/ring"));
        EXPECT_NO_EVENT(cast.owner->agent, 10 * MS);
    } else {
        ASK(cast.owner, fill, canary_of(&cast));
    }
    (kill ? t_kill : t_thaw)(cast.holder->process);
    if (busy) {
        await_end(&cast);
        ASK(cast.owner, fill, canary_of(&cast));
    }
    if (!kill) {
        ASK(cast.holder, expect_end, HAUL_EREVOKED);
        ASK(cast.holder, expect_free_of, canary_of(&cast));
    }
    check_untouched(&cast);
    if (!kill)
        expect_working(cast.holder, cast.owner);
    return busy;
}

/* A direct copy must be caught under way within a few tries. */
static void catch_frozen(uint32_t op, bool kill)
{
    for (int tries = 0; !revoke_frozen(op, kill) && path_is_direct_copy(); tries++) {
        CHECK_THAT(tries < 20, "the holder was never caught inside a copy");
        t_cleanup();
    }
}

T_CASE(lease_of_a_frozen_writer)
{
    catch_frozen(HAUL_WRITE, false);
}

T_CASE(lease_of_a_frozen_reader)
{
    catch_frozen(HAUL_READ, false);
}

T_CASE(lease_of_a_killed_writer)
{
    catch_frozen(HAUL_WRITE, true);
}

enum { MANY = 20 };

static STEP(use_lease)
{
    return t_run(me->xfer, T_POST(.lease = (uint64_t)arg));
}

/* Returns a holder that has used MANY leases from `first` on, and is in an endless copy. */
static struct side *holder_of_many(struct side *owner, int first)
{
    struct side *holder = SIDE_APART("holder");

    side_load(holder, owner);
    ASK(holder, prepare_whole, HAUL_READ);
    for (int id = first; id < first + MANY; id++) {
        struct haul_lease_params lease = {sizeof(lease), .id = id, .duration_us = HAUL_FOREVER};

        CHECK_OK(haul->lease_open(owner->agent, &lease, NULL));
        CHECK_OK(ASK(holder, use_lease, id));
    }
    ASK(holder, prepare_endless, HAUL_READ);
    CHECK_EQ(ASK(holder, post, 0), HAUL_PENDING);
    return holder;
}

/* All leases of one holder end, while those of another still wait. */
T_CASE(lease_among_many_waits_only_for_its_own_holder)
{
    struct side *owner = SIDE_HERE("owner");
    struct side *holders[2];
    int busy[2] = {0, 0};

    for (int i = 0; i < 2; i++) {
        holders[i] = holder_of_many(owner, 1 + i * MANY);
        t_freeze(holders[i]->process);
    }
    for (int n = 0; n < 2 * MANY; n++)
        busy[n % 2] += haul->lease_revoke(owner->agent, 1 + n % 2 * MANY + n / 2, 0) == HAUL_EBUSY;
    if (!busy[0] || !busy[1])
        t_skip("a holder was not caught inside a direct copy");
    for (int i = 2; i--;) {
        EXPECT_NO_EVENT(owner->agent, 10 * MS);
        t_thaw(holders[i]->process);
        while (busy[i]--)
            CHECK_EQ((await_event(owner->agent, HAUL_EVENT_LEASE_ENDED)->lease - 1) / MANY, i);
    }
}

/* It has used the lease before, and has the order to post again waiting for it. */
T_CASE(lease_of_a_writer_frozen_between_copies)
{
    struct cast cast = start(HAUL_WRITE, NULL, false);

    insist(cast.holder, call_cancel, 0);
    t_freeze(cast.holder->process);

    bool busy = is_busy(&cast);

    CHECK(!busy || strncmp(t_config.path, "local/", 6));
    if (busy) {
        t_thaw(cast.holder->process);
        await_end(&cast);
    }
    ASK(cast.owner, fill, canary_of(&cast));
    side_order(cast.holder, post_leased, 0);
    t_thaw(cast.holder->process);
    side_answer(cast.holder);
    ASK(cast.holder, expect_end, HAUL_EREVOKED);
    check_untouched(&cast);
}

static void cut_off_writer(void)
{
    net_start();

    struct cast cast = start(HAUL_WRITE, NULL, true);

    net_cut(cast.holder->host);

    bool busy = is_busy(&cast);

    if (!busy)
        ASK(cast.owner, fill, canary_of(&cast));
    net_heal(cast.holder->host);
    if (busy) {
        await_end(&cast);
        ASK(cast.owner, fill, canary_of(&cast));
    }
    ASK(cast.holder, expect_end, HAUL_EREVOKED);
    check_untouched(&cast);
}

T_CASE(cut_off_writer_under_a_lease)
{
    net_run(cut_off_writer);
}
