/* Guarantees 5 to 7: what is stopped stays stopped, and nothing hangs. */
#include "test/conformance/suite.h"

#define CANARY 9

/* Posts the whole buffer on a connection that is up, and returns while it most likely runs. */
static haul_xfer_t start_bulk(const struct t_link *link, uint32_t op)
{
    haul_xfer_t xfer = t_prepare_one(link, op, 0, 0, link->buf->size);

    CHECK_OK(t_run(xfer, NULL));
    CHECK_POSTED(haul->xfer_post(xfer, NULL));
    t_sleep(200);
    return xfer;
}

static void check_nothing_lands(struct t_buf *buf, uint64_t seed)
{
    t_fill(buf, seed);
    t_sleep((int64_t)QUIET * t_config.scale);
    CHECK_FILLED(buf, seed);
}

T_PAIR(guarantee_5_release_stops_it)
{
    struct t_link link = t_link(t_other, bulk(), 0, NULL);

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        t_context("%s", op_name(op));
        if (t_initiator) {
            haul_xfer_t xfer = start_bulk(&link, op);
            int status;

            CHECK_SOON((status = haul->xfer_release(xfer)) != HAUL_EBUSY);
            CHECK_OK(status);
        }
        t_barrier(t_other);
        check_nothing_lands(link.buf, CANARY + own_seed());
        t_barrier(t_other);
    }
}

T_PAIR(guarantee_5_cancel_stops_it_and_it_can_run_again)
{
    struct t_link link = t_link(t_other, bulk(), 0, NULL);
    haul_xfer_t xfer = 0;
    int status;

    if (t_initiator) {
        xfer = start_bulk(&link, HAUL_WRITE);
        CHECK_SOON((status = haul->xfer_cancel(xfer)) != HAUL_EBUSY);
        CHECK_OK(status);
        status = haul->xfer_check(xfer);
        CHECK_STATUS(status, status ? HAUL_ECANCELED : HAUL_OK);
    }
    t_barrier(t_other);
    check_nothing_lands(link.buf, CANARY + own_seed());
    t_barrier(t_other);
    if (t_initiator)
        CHECK_OK(t_run(xfer, NULL));
    t_barrier(t_other);
    CHECK_FILLED(link.buf, CANARY + T_INITIATOR_SEED);
}

/* The initiator writes without a pause until the target's call makes it fail. */
static haul_xfer_t write_until_refused(const struct t_link *link)
{
    haul_xfer_t xfer = t_prepare_one(link, HAUL_WRITE, 0, 0, link->buf->size);
    int status;

    CHECK_OK(t_run(xfer, T_NOTIFY("running")));
    do
        status = t_run(xfer, NULL);
    while (status == HAUL_OK);
    CHECK_STATUS(status, HAUL_EREVOKED);
    return xfer;
}

T_PAIR(guarantee_6_deregister_revokes)
{
    struct t_link link = t_link(t_other, bulk() / 4, T_ONE_WAY, NULL);
    int status;

    if (t_initiator) {
        haul_xfer_t xfer = write_until_refused(&link);

        CHECK_STATUS(t_run(xfer, T_NOTIFY("never")), HAUL_EREVOKED);
        /* Nor does the old blob bring the region back, now that the same memory has a new one. */
        t_barrier(t_other);
        t_load(link.agent, link.blob);
        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
            status = try_block(link.peer, op, link.buf->address, link.remote, 4096);
            CHECK_STATUS(status, status == HAUL_ERANGE ? HAUL_ERANGE : HAUL_EREVOKED);
        }
        t_barrier(t_other);
        return;
    }
    EXPECT_MESSAGE(link.agent, "running");
    CHECK_SOON((status = haul->region_deregister(link.region)) != HAUL_EBUSY);
    CHECK_OK(status);
    check_nothing_lands(link.buf, CANARY);
    t_region(link.agent, link.buf);
    t_barrier(t_other);
    t_barrier(t_other);
    CHECK_FILLED(link.buf, CANARY);
    EXPECT_NO_EVENT(link.agent, 0);
}

T_PAIR(guarantee_6_deregister_stops_our_own_transfer)
{
    struct t_link link = t_link(t_other, bulk(), 0, NULL);
    haul_xfer_t xfer;
    int status;

    if (!t_initiator)
        return;
    xfer = start_bulk(&link, HAUL_READ);
    CHECK_SOON((status = haul->region_deregister(link.region)) != HAUL_EBUSY);
    CHECK_OK(status);
    check_nothing_lands(link.buf, CANARY);
    status = haul->xfer_wait(xfer, t_timeout());
    CHECK_STATUS(status, status ? HAUL_EREVOKED : HAUL_OK);
    CHECK_STATUS(t_run(xfer, NULL), HAUL_EREVOKED);
    CHECK_FILLED(link.buf, CANARY);
}

T_PAIR(guarantee_6_suspend_revokes_until_resumed)
{
    struct t_link link = t_link(t_other, bulk() / 4, T_ONE_WAY, NULL);
    int status;

    if (t_initiator) {
        haul_xfer_t xfer = write_until_refused(&link);

        CHECK_ERROR(t_run(xfer, T_NOTIFY("never")), HAUL_EREVOKED, "suspended");
        t_barrier(t_other);
        t_barrier(t_other);
        CHECK_OK(t_run(xfer, NULL));
        CHECK_OK(t_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, link.buf->size), T_NOTIFY("again")));
    } else {
        EXPECT_MESSAGE(link.agent, "running");
        CHECK_SOON((status = haul->region_suspend(link.region)) != HAUL_EBUSY);
        CHECK_OK(status);
        check_nothing_lands(link.buf, CANARY);
        t_barrier(t_other);
        CHECK_OK(haul->region_resume(link.region));
        t_barrier(t_other);
        EXPECT_MESSAGE(link.agent, "again");
        CHECK_FILLED(link.buf, T_INITIATOR_SEED);
    }
    t_barrier(t_other);
}

/* The initiator has no thread, so the first read's refusal is still unread at the second's post. */
T_PAIR(guarantee_6_a_refusal_spares_posts_after_the_resumption)
{
    struct t_link link =
        t_link(t_other, 1 * MIB, T_ONE_WAY, t_initiator ? "progress_thread=off" : NULL);
    int status;

    if (!t_initiator) {
        t_barrier(t_other);
        CHECK_SOON((status = haul->region_suspend(link.region)) != HAUL_EBUSY);
        CHECK_OK(status);
        t_barrier(t_other);
        t_barrier(t_other);
        t_sleep(20000); /* in which the refusal leaves */
        CHECK_OK(haul->region_resume(link.region));
        t_barrier(t_other);
        t_barrier(t_other);
        return;
    }

    haul_xfer_t first = t_prepare_one(&link, HAUL_READ, 0, 0, MIB / 2);
    haul_xfer_t second = t_prepare_one(&link, HAUL_READ, MIB / 2, MIB / 2, MIB / 2);

    CHECK_OK(t_run(first, NULL));
    t_barrier(t_other);
    while (!t_ready(t_other))
        haul->agent_progress(link.agent);
    t_barrier(t_other);
    CHECK_STATUS(t_run(first, NULL), HAUL_EREVOKED);
    haul->xfer_post(first, NULL);
    t_barrier(t_other);
    t_barrier(t_other);
    CHECK_OK(t_run(second, NULL));
    CHECK_BYTES(link.buf, MIB / 2, MIB / 2, T_TARGET_SEED, MIB / 2);
    status = haul->xfer_wait(first, t_timeout());
    CHECK_STATUS(status, status ? HAUL_EREVOKED : HAUL_OK);
    t_barrier(t_other);
}

T_PAIR(guarantee_6_suspend_holds_for_our_own_transfers)
{
    struct t_link link = t_link(t_other, 65536, 0, NULL);

    if (t_initiator) {
        haul_xfer_t before = t_prepare_one(&link, HAUL_READ, 0, 0, 65536);
        uint64_t value;

        CHECK_OK(t_run(before, NULL));
        t_fill(link.buf, CANARY);
        CHECK_OK(haul->region_resume(link.region));
        for (int i = 0; i < 2; i++)
            CHECK_OK(haul->region_suspend(link.region));

        haul_xfer_t during = t_prepare_one(&link, HAUL_READ, 0, 0, 65536);

        CHECK_ERROR(t_run(before, NULL), HAUL_EREVOKED, "suspended");
        CHECK_ERROR(t_run(during, NULL), HAUL_EREVOKED, "suspended");
        CHECK_ERROR(haul->counter_read(link.agent, t_at(link.buf, 0), &value), HAUL_EREVOKED,
                    "suspended");
        CHECK_FILLED(link.buf, CANARY);
        CHECK_OK(haul->region_resume(link.region));
        CHECK_OK(t_run(before, NULL));
        CHECK_OK(t_run(during, NULL));
        CHECK_FILLED(link.buf, T_TARGET_SEED);
        CHECK_OK(haul->region_suspend(link.region));
        CHECK_OK(haul->region_deregister(link.region));
        CHECK_STATUS(haul->region_resume(link.region), HAUL_ESTALE);
    }
    t_barrier(t_other);
}

T_PAIR(guarantee_6_revoke_and_restore_one_peer)
{
    struct t_link link = t_link(t_other, bulk() / 4, T_ONE_WAY, NULL);
    haul_peer_t visitor;
    int status;

    if (t_initiator) {
        haul_xfer_t xfer = write_until_refused(&link);

        CHECK_STATUS(try_block(link.peer, HAUL_READ, link.buf->address, link.remote, 8),
                     HAUL_EREVOKED);
        say(link.peer, "still heard");
        EXPECT_MESSAGE(link.agent, "restored");
        t_fill(link.buf, T_INITIATOR_SEED);
        CHECK_OK(t_run(xfer, T_NOTIFY("again")));
        return;
    }
    visitor = EXPECT_MESSAGE(link.agent, "running");
    CHECK_ERROR(haul->peer_revoke(link.agent, visitor), HAUL_EINVAL, "a handle");
    CHECK_ERROR(haul->peer_restore(link.agent, 0), HAUL_EINVAL, "peer_id is 0");
    CHECK_SOON((status = haul->peer_revoke(link.agent, t_peer_info(visitor).id)) != HAUL_EBUSY);
    CHECK_OK(status);
    check_nothing_lands(link.buf, CANARY);
    EXPECT_MESSAGE(link.agent, "still heard");
    CHECK_FILLED(link.buf, CANARY);
    CHECK_OK(haul->peer_restore(link.agent, t_peer_info(visitor).id));
    say(visitor, "restored");
    EXPECT_MESSAGE(link.agent, "again");
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
}

T_PAIR(guarantee_7_a_silent_peer_fails_its_transfers)
{
    struct t_link link = stalled_link(4096, 0, t_initiator ? "timeout=200ms" : NULL);
    haul_xfer_t xfer;

    if (!t_initiator)
        return;
    xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, 4096);
    CHECK_POSTED(haul->xfer_post(xfer, NULL));
    CHECK_STATUS(haul->xfer_wait(xfer, t_timeout() / 4), HAUL_ELOST);
    CHECK_EQ(t_peer_info(link.peer).state, HAUL_PEER_LOST);
    CHECK(t_peer_info(link.peer).reason[0]);
    CHECK_OK(haul->xfer_release(xfer));
    t_thaw(t_other);
}

T_ROLE(victim)
{
    t_link(t_other, 4096, T_ONE_WAY, NULL);
    t_barrier(t_other);
}

T_CASE(guarantee_7_a_dead_peer_fails_its_transfers)
{
    struct t_process *victim = t_spawn("victim", NULL);
    struct t_link link = t_link(victim, 4096, HAUL_AGENT_PEER_EVENTS, NULL);
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, 4096);
    const struct haul_event *lost;

    CHECK_OK(t_run(xfer, NULL));
    EXPECT_EVENT(link.agent, HAUL_EVENT_PEER_ARRIVED);
    t_kill(victim);
    lost = EXPECT_EVENT(link.agent, HAUL_EVENT_PEER_LOST);
    CHECK_EQ(lost->peer, link.peer);
    CHECK_EQ(lost->status, HAUL_ELOST);
    CHECK(lost->reason[0]);
    CHECK_ERROR(t_run(xfer, NULL), HAUL_ELOST, "target");
    CHECK_STATUS(haul->notify(link.peer, "", 0), HAUL_ELOST);
    CHECK_OK(haul->xfer_release(xfer));
}
