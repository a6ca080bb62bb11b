/* What a language binding builds on: regions by id, detached transfers, and callbacks. */
#include <stdatomic.h>

#include "test/conformance/suite.h"

#define SIZE (4 * KIB)
#define FENCED T_POST(.flags = HAUL_POST_FENCE)

static void sync_with(haul_peer_t peer)
{
    CHECK_OK(haul->peer_sync(peer, &(uint64_t){0}, t_timeout()));
}

T_PAIR(binding_metadata_comes_with_a_published_region_and_goes_with_it)
{
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, NULL);
    struct haul_region_params params = {
        sizeof(params), HAUL_REGION_PUBLISHED,  (void *)(uintptr_t)link.buf->address,
        SIZE,           .metadata = "a\0shape", .metadata_length = HAUL_MAX_METADATA + 1};
    haul_region_t region;
    char metadata[8];
    size_t length = 6;

    if (!t_initiator) {
        CHECK_STATUS(haul->region_register(link.agent, &params, &region), HAUL_ELIMIT);
        params.metadata_length = 7;
        CHECK_OK(haul->region_register(link.agent, &params, &region));
        t_swap_u64(t_other, t_region_info(region).id);
        t_barrier(t_other);
        CHECK_OK(haul->region_deregister(region));
        t_barrier(t_other);
        return;
    }

    uint64_t id = t_swap_u64(t_other, 0);

    CHECK_STATUS(haul->peer_metadata(link.peer, id, metadata, &length), HAUL_ENOTFOUND);
    sync_with(link.peer);
    CHECK_STATUS(haul->peer_metadata(link.peer, id, metadata, &length), HAUL_ESPACE);
    CHECK_OK(haul->peer_metadata(link.peer, id, metadata, &length));
    CHECK(length == 7 && !memcmp(metadata, "a\0shape", 7));
    t_barrier(t_other);
    t_barrier(t_other);
    sync_with(link.peer);
    CHECK_STATUS(haul->peer_metadata(link.peer, id, metadata, &length), HAUL_ENOTFOUND);
}

T_PAIR(binding_an_id_keeps_a_transfer_from_newer_regions)
{
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, NULL);
    haul_region_t newer = t_region_at(link.agent, link.buf, 0, SIZE / 2, 0, "newer");
    uint64_t ids[2] = {t_region_info(link.region).id,
                       t_swap_u64(t_other, t_region_info(link.region).id)};
    uint64_t short_id = t_region_info(newer).id;
    const uint32_t page = 0;
    struct haul_xfer_params *params =
        XFER_PARAMS(.op = HAUL_WRITE, .layer_count = 1, .block_length = SIZE,
                    .local = {&link.buf->address, &page, 1}, .remote = {&link.remote, &page, 1},
                    .local_regions = &short_id);
    haul_xfer_t xfer = 0;

    if (t_initiator) {
        sync_with(link.peer);
        CHECK_STATUS(haul->xfer_prepare(link.peer, params, &xfer), HAUL_EINVAL);
        params->remote_regions = &ids[1];
        CHECK_STATUS(haul->xfer_prepare(link.peer, params, &xfer), HAUL_ERANGE);
        params->local_regions = &ids[0];
        CHECK_OK(haul->xfer_prepare(link.peer, params, &xfer));
    }
    t_barrier(t_other);
    CHECK_OK(haul->region_deregister(newer));
    t_barrier(t_other);
    if (t_initiator)
        CHECK_OK(t_run(xfer, NULL));
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
    t_region(link.agent, link.buf);
    CHECK_OK(haul->region_deregister(link.region));
    if (t_initiator) {
        CHECK_STATUS(t_run(xfer, NULL), HAUL_EREVOKED);
        CHECK_STATUS(haul->xfer_prepare(link.peer, params, &xfer), HAUL_EREVOKED);
    }
}

static void count_call(int status, const char *reason, void *calls)
{
    atomic_fetch_add((atomic_int *)calls, status ? 1000 : 1);
}

T_PAIR(binding_detached_transfer_goes_on_and_its_failure_stops_one_fence)
{
    static atomic_int calls;
    struct t_link link = stalled_link(SIZE, 0, NULL);

    if (!t_initiator) {
        EXPECT_MESSAGE(link.agent, "detached");
        CHECK_FILLED(link.buf, T_INITIATOR_SEED);
        return;
    }

    haul_xfer_t good = t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE);
    haul_xfer_t doomed = t_prepare_one(&link, HAUL_READ, 0, 0, SIZE);
    haul_xfer_t fenced = t_prepare(link.peer, HAUL_WRITE, NULL, 0);

    calls = 0;
    CHECK_STATUS(haul->xfer_post(good, T_NOTIFY("detached")), HAUL_PENDING);
    CHECK_STATUS(haul->xfer_post(doomed, T_POST(.lease = 1)), HAUL_PENDING);

    int watching = haul->xfer_watch(good, count_call, &calls);

    if (watching != HAUL_ESTATE) { /* as it is without the progress thread */
        CHECK_STATUS(watching, HAUL_PENDING);
        CHECK_STATUS(haul->xfer_watch(doomed, count_call, &calls), HAUL_PENDING);
    }
    CHECK_OK(haul->xfer_detach(good));
    CHECK_OK(haul->xfer_detach(doomed));
    CHECK_STATUS(haul->xfer_check(good), HAUL_ESTALE);
    t_thaw(t_other);
    CHECK_STATUS(t_run(fenced, FENCED), HAUL_EFENCE);
    CHECK_OK(t_run(fenced, FENCED));
    if (watching != HAUL_ESTATE)
        CHECK_SOON(calls == 1001);
}

T_PAIR(binding_watch_hears_a_signal_and_an_event_can_be_put_back)
{
    static atomic_int calls;
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, NULL);
    const struct haul_event *event;
    int64_t poll_us = 0;

    calls = 0;
    CHECK_OK(haul->counter_watch(link.agent, count_call, &calls, &poll_us));
    CHECK(poll_us > 0);
    t_barrier(t_other);
    if (t_initiator) {
        CHECK_OK(
            try_transfer(link.peer, XFER_PARAMS(0), SIGNAL(HAUL_POST_SIGNAL_SET, link.remote, 1)));
        say(link.peer, "first");
        say(link.peer, "second");
        return;
    }
    CHECK_OK(haul->event_next(link.agent, t_timeout(), &event));
    CHECK_SOON(calls == 1);
    CHECK_OK(haul->event_requeue(link.agent, event));
    EXPECT_MESSAGE(link.agent, "first");
    EXPECT_MESSAGE(link.agent, "second");
}
