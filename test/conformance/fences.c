/* Fenced transfers, and how a failure passes to them. */
#include <poll.h>

#include "test/conformance/suite.h"

#define FENCED T_POST(.flags = HAUL_POST_FENCE)

/* One block goes back and forth to new places; a step that started early would carry old bytes. */
T_PAIR(fence_chain_of_writes_and_reads)
{
    enum { STEPS = 12 };
    size_t part = t_scaled(64) * 4 * KIB;
    struct model model = model_open((STEPS + 1) * part, NULL);
    haul_xfer_t xfer = 0;

    for (size_t step = 0; step < STEPS; step++) {
        uint32_t op = step % 2 ? HAUL_READ : HAUL_WRITE;
        struct haul_block block = {(step + step % 2) * part, (step + 1 - step % 2) * part, part};

        model_apply(&model, op, &block, 1);
        xfer = model_prepare(&model, op, &block, 1);
        if (t_initiator)
            CHECK_POSTED(haul->xfer_post(xfer, FENCED));
    }
    if (t_initiator)
        CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    t_barrier(t_other);
    model_check(&model);
}

/* With engine=auto, half of the transfers take the network and half the local engine. */
T_PAIR(fence_on_an_empty_transfer_covers_all_engines)
{
    enum { PARTS = 8 };
    size_t part = bulk() / PARTS;
    struct t_link link = t_link(t_other, bulk(), 0, NULL);
    uint32_t network = has_network_engine(link.agent) ? HAUL_XFER_NETWORK : 0;

    if (!t_initiator) {
        EXPECT_MESSAGE(link.agent, "");
        CHECK_FILLED(link.buf, T_INITIATOR_SEED);
        return;
    }
    for (size_t i = 0; i < PARTS; i++) {
        struct haul_block block = {link.buf->address + i * part, link.remote + i * part, part};
        haul_xfer_t xfer;

        CHECK_OK(haul->xfer_prepare(link.peer,
                                    XFER_PARAMS(.flags = i % 2 ? network : 0, .op = HAUL_WRITE,
                                                .blocks = &block, .block_count = 1),
                                    &xfer));
        CHECK_POSTED(haul->xfer_post(xfer, NULL));
    }
    CHECK_OK(t_run(t_prepare(link.peer, HAUL_WRITE, NULL, 0),
                   T_POST(.flags = HAUL_POST_FENCE | HAUL_POST_NOTIFY)));
}

static haul_xfer_t post_kib(const struct t_link *link, size_t index,
                            const struct haul_post_params *params)
{
    haul_xfer_t xfer = t_prepare_one(link, HAUL_WRITE, index * KIB, index * KIB, KIB);

    CHECK_STATUS(haul->xfer_post(xfer, params), HAUL_PENDING);
    return xfer;
}

T_PAIR(fence_fails_behind_a_failure_and_moves_nothing)
{
    struct t_link link = stalled_link(4 * KIB, 0, NULL);

    if (t_initiator) {
        haul_xfer_t first = post_kib(&link, 0, NULL);
        haul_xfer_t second =
            post_kib(&link, 1,
                     T_POST(.flags = HAUL_POST_FENCE | HAUL_POST_NOTIFY | HAUL_POST_SIGNAL_SET,
                            .signal_address = link.remote));
        haul_xfer_t third = post_kib(&link, 2, FENCED), unfenced = post_kib(&link, 3, NULL);

        CHECK_OK(haul->xfer_release(first));
        t_thaw(t_other);
        CHECK_OK(haul->xfer_wait(unfenced, t_timeout()));
        CHECK_STATUS(haul->xfer_wait(third, t_timeout()), HAUL_EFENCE);
        CHECK_STATUS(haul->xfer_wait(second, t_timeout()), HAUL_EFENCE);
        t_barrier(t_other);
        return;
    }
    t_barrier(t_other);
    EXPECT_NO_EVENT(link.agent, QUIET);
    CHECK_BYTES(link.buf, 0, 3 * KIB, T_TARGET_SEED, 0);
    CHECK_BYTES(link.buf, 3 * KIB, KIB, T_INITIATOR_SEED, 3 * KIB);
}

T_PAIR(fence_ignores_the_failure_of_a_later_transfer)
{
    struct t_link link = stalled_link(3 * KIB, 0, NULL);

    if (t_initiator) {
        haul_xfer_t fenced;

        post_kib(&link, 0, NULL);
        fenced = post_kib(&link, 1, FENCED);
        CHECK_OK(haul->xfer_cancel(post_kib(&link, 2, NULL)));
        t_thaw(t_other);
        CHECK_OK(haul->xfer_wait(fenced, t_timeout()));
    }
    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, 2 * KIB, T_INITIATOR_SEED, 0);
    CHECK_BYTES(link.buf, 2 * KIB, KIB, own_seed(), 2 * KIB);
}

/* Fails a transfer by taking its source away, so that no call has reported its status. */
static haul_xfer_t fail_unseen(const struct t_link *link)
{
    struct t_link doomed = *link;
    haul_xfer_t xfer;

    doomed.buf = t_buf(t_memory(), KIB, 3);
    doomed.region = t_region(link->agent, doomed.buf);
    xfer = post_kib(&doomed, 0, NULL);
    CHECK_OK(haul->region_deregister(doomed.region));
    return xfer;
}

/* Whether a fence holds must not depend on how soon the transfer ahead of it failed. */
T_PAIR(fence_fails_until_the_failure_was_seen)
{
    for (int by_releasing = 0; by_releasing <= 1; by_releasing++) {
        struct t_link link = stalled_link(2 * KIB, 0, NULL);

        if (t_initiator) {
            haul_xfer_t failed = fail_unseen(&link);
            haul_xfer_t fenced = t_prepare_one(&link, HAUL_WRITE, KIB, KIB, KIB);

            t_thaw(t_other);
            CHECK_STATUS(t_run(fenced, FENCED), HAUL_EFENCE);
            if (by_releasing)
                CHECK_OK(haul->xfer_release(failed));
            else
                CHECK_STATUS(haul->xfer_check(failed), HAUL_EREVOKED);
            CHECK_OK(t_run(fenced, FENCED));
        }
        t_barrier(t_other);
        CHECK_BYTES(link.buf, 0, KIB, own_seed(), 0);
        CHECK_BYTES(link.buf, KIB, KIB, T_INITIATOR_SEED, KIB);
    }
}

T_CASE(fence_does_not_pass_its_own_unseen_failure)
{
    struct t_link self = {.agent = t_agent(NULL, 0, NULL), .buf = t_buf(t_memory(), 2 * KIB, 1)};
    struct pollfd ended = {.events = POLLIN};

    t_region(self.agent, self.buf);
    self.peer = t_load(self.agent, t_export(self.agent, NULL));
    self.remote = self.buf->address;

    haul_xfer_t xfer = t_prepare_one(&self, HAUL_WRITE, 0, KIB, KIB);

    CHECK_OK(haul->event_fd(self.agent, &ended.fd));
    CHECK_OK(haul->peer_revoke(self.agent, t_peer_info(self.peer).id));
    CHECK_STATUS(haul->xfer_post(xfer, T_POST(.flags = HAUL_POST_EVENT)), HAUL_PENDING);
    CHECK_SOON(poll(&ended, 1, 0) == 1);
    CHECK_OK(haul->peer_restore(self.agent, t_peer_info(self.peer).id));
    CHECK_STATUS(t_run(xfer, FENCED), HAUL_EFENCE);
    CHECK_FILLED(self.buf, 1);
    CHECK_SOON(t_run(xfer, FENCED) == HAUL_OK);
    CHECK_BYTES(self.buf, KIB, KIB, 1, 0);
}

T_PAIR(fence_waits_for_no_other_peer)
{
    struct t_link link = stalled_link(2 * KIB, 0, NULL), self = link;

    if (!t_initiator)
        return;
    post_kib(&link, 0, NULL);
    self.peer = t_load(link.agent, t_export(link.agent, NULL));
    self.remote = link.buf->address;
    CHECK_OK(t_run(t_prepare_one(&self, HAUL_WRITE, 0, KIB, KIB), FENCED));
    CHECK_BYTES(link.buf, KIB, KIB, T_INITIATOR_SEED, 0);
    t_thaw(t_other);
}
