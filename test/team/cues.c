/* Transfers that a stream or a graph releases, and streams that wait for their layers. */
#include "test/team/gpu_rig.h"

#define COUNTER cache_bytes(cache)
#define QUIET_US 20000

static const struct cache cache = {6, 24, 4096, 9};

static struct t_link link_up(struct t_process *with)
{
    g_enter();

    struct t_link link = t_link(with, COUNTER + 4096, 0, NULL);

    t_write(link.buf, COUNTER, &(uint64_t){0}, 8);
    t_barrier(with);
    return link;
}

static haul_xfer_t prepare(const struct t_link *link, uint32_t op, uint64_t request)
{
    return cache_prepare(cache, link->peer, op, link->buf->address, link->remote, request);
}

#define WITH_SIGNAL(link, more, ...)                                                               \
    T_POST(.flags = HAUL_POST_SIGNAL_ADD | (more), .signal_address = (link).remote + COUNTER,      \
           .signal_value = 1, __VA_ARGS__)

static int hold(struct cue cue, CUstream stream, uint32_t layers)
{
    CHECK_OK(haul->cue_hold(cue.handle, stream, layers));
    CU(cuStreamSynchronize, stream);
    return *cue.status;
}

static void check_untouched_from(const struct t_link *link, size_t layer)
{
    size_t offset = layer * cache.pages * cache.page_bytes;

    CHECK_BYTES(link->buf, offset, COUNTER - offset, G_SEED, offset);
}

T_PAIR(cue_moves_each_layer_once_it_is_released)
{
    static const uint32_t releases[] = {1, 2, 5, 6};
    struct t_link link = link_up(t_other);
    struct cue cue = cue_open(link.agent, 6, 0);
    CUstream stream = g_stream();
    haul_xfer_t xfer = prepare(&link, HAUL_WRITE, 0);

    if (t_initiator)
        CHECK_POSTED(haul->cue_post(
            cue.handle, stream, xfer,
            WITH_SIGNAL(link, HAUL_POST_NOTIFY, .message = "all", .message_length = 3)));
    else
        CHECK_OK(haul->cue_expect(cue.handle, stream, link.peer, t_at(link.buf, COUNTER), 0));
    for (size_t i = 0; i < T_COUNT(releases); i++) {
        if (t_initiator)
            CHECK_OK(haul->cue_release(cue.handle, stream, releases[i]));
        CHECK_EQ(hold(cue, stream, releases[i]), HAUL_OK);
        for (size_t layer = 0; !t_initiator && layer < releases[i]; layer++)
            cache_check(cache, link.buf, true, layer, 0, T_INITIATOR_SEED);
        if (releases[i] < 6) {
            EXPECT_NO_EVENT(link.agent, QUIET_US);
            check_untouched_from(&link, releases[i]);
            CHECK_STATUS(haul->cue_wait(cue.handle, 0), HAUL_PENDING);
        }
        /* On a GPU that is slow to take a signal, the stream goes on a moment ahead of it. */
        if (!t_initiator && t_memory() == T_CUDA)
            CHECK_OK(
                haul->counter_wait(link.agent, t_at(link.buf, COUNTER), releases[i], t_timeout()));
        CHECK_EQ(t_counter(link.agent, link.buf, COUNTER), t_initiator ? 0 : releases[i]);
        t_barrier(t_other);
    }
    CHECK_OK(haul->cue_wait(cue.handle, t_timeout()));
    if (t_initiator)
        CHECK_OK(haul->xfer_check(xfer));
    else
        EXPECT_MESSAGE(link.agent, "all");
    EXPECT_NO_EVENT(link.agent, QUIET_US);
}

/* Two of the transfer's layers make one of the cue's, as when keys and values lie apart. */
T_PAIR(cue_reads_in_rounds_that_are_queued_ahead)
{
    struct t_link link = link_up(t_other);

    if (!t_initiator)
        return;

    struct cue cue = cue_open(link.agent, 3, 0);
    CUstream stream = g_stream();
    struct g_flag *flag = g_block_stream(stream);
    haul_xfer_t xfer = 0;

    for (uint64_t request = 0; request < 16; request++) {
        xfer = prepare(&link, HAUL_READ, request);
        CHECK_POSTED(haul->cue_post(cue.handle, stream, xfer, NULL));
        CHECK_OK(haul->cue_release(cue.handle, stream, 3));
        CHECK_OK(haul->cue_hold(cue.handle, stream, 3));
    }
    CHECK_ERROR(haul->cue_post(cue.handle, stream, prepare(&link, HAUL_READ, 0), NULL), HAUL_ELIMIT,
                "16 rounds");
    t_sleep(QUIET_US);
    g_set_flag(flag);
    CU(cuStreamSynchronize, stream);
    CHECK_EQ(*cue.status, HAUL_OK);
    for (size_t layer = 0; layer < cache.layers; layer++)
        cache_check(cache, link.buf, false, layer, 15, T_TARGET_SEED);
    CHECK_OK(haul->cue_wait(cue.handle, t_timeout()));
    CHECK_OK(t_run(xfer, NULL));
}

T_PAIR(cue_releases_a_list_whole)
{
    struct t_link link = link_up(t_other);
    struct cue cue = cue_open(link.agent, 0, 0);
    CUstream stream = g_stream();

    if (t_initiator)
        CHECK_POSTED(haul->cue_post(cue.handle, stream, t_prepare_one(&link, HAUL_WRITE, 0, 0, 999),
                                    T_POST(HAUL_POST_SIGNAL_SET, .signal_value = 8,
                                           .signal_address = link.remote + COUNTER)));
    t_sleep(QUIET_US);
    check_untouched_from(&link, 0);
    t_barrier(t_other);
    if (t_initiator)
        CHECK_OK(haul->cue_release(cue.handle, stream, 1));
    else
        CHECK_OK(haul->cue_expect(cue.handle, stream, 0, t_at(link.buf, COUNTER), 7));
    CHECK_EQ(hold(cue, stream, 1), HAUL_OK);
    CHECK_BYTES(link.buf, 0, 999, T_INITIATOR_SEED, 0);
}

/* What the stream has left of a cancelled round must not release the next one's layers. */
T_PAIR(cue_keeps_rounds_apart)
{
    struct t_link link = link_up(t_other);

    if (!t_initiator)
        return;

    struct cue cue = cue_open(link.agent, 6, 0);
    CUstream stream = g_stream();
    struct g_flag *flag = g_block_stream(stream);
    haul_xfer_t xfer = prepare(&link, HAUL_READ, 0);

    CHECK_POSTED(haul->cue_post(cue.handle, stream, xfer, NULL));
    CHECK_OK(haul->cue_release(cue.handle, stream, 6));
    CHECK_OK(haul->cue_hold(cue.handle, stream, 6));
    CHECK_OK(haul->xfer_cancel(xfer));
    CHECK_ERROR(haul->cue_wait(cue.handle, t_timeout()), HAUL_ECANCELED, "cancelled");
    CHECK_POSTED(haul->cue_post(cue.handle, stream, xfer, NULL));
    g_set_flag(flag);
    CU(cuStreamSynchronize, stream);
    CHECK_EQ(*cue.status, HAUL_ECANCELED);
    CHECK_STATUS(haul->xfer_wait(xfer, QUIET_US), HAUL_PENDING);
    check_untouched_from(&link, 0);
    CHECK_OK(haul->cue_hold(cue.handle, stream, 1));
    CHECK_OK(haul->cue_close(cue.handle));
    CU(cuStreamSynchronize, stream);
    CHECK_ERROR(haul->xfer_check(xfer), HAUL_ECANCELED, "cue");
}

static void deregister_between_layers(bool source)
{
    struct t_link link = link_up(t_other);
    struct cue cue = cue_open(link.agent, 6, 0);
    CUstream stream = g_stream();

    if (t_initiator) {
        CHECK_POSTED(haul->cue_post(cue.handle, stream, prepare(&link, HAUL_WRITE, 0),
                                    WITH_SIGNAL(link, 0)));
        CHECK_OK(haul->cue_release(cue.handle, stream, 2));
        CHECK_EQ(hold(cue, stream, 2), HAUL_OK);
    }
    t_barrier(t_other);
    if (t_initiator == source)
        CHECK_OK(haul->region_deregister(link.region));
    t_barrier(t_other);
    if (t_initiator) {
        CHECK_OK(haul->cue_release(cue.handle, stream, 6));
        CHECK_EQ(hold(cue, stream, 3), HAUL_EREVOKED);
        CHECK_EQ(hold(cue, stream, 2), HAUL_OK);
        CHECK_ERROR(haul->cue_wait(cue.handle, t_timeout()), HAUL_EREVOKED, "region");
    }
    t_barrier(t_other);
    check_untouched_from(&link, 2);
}

T_PAIR(cue_fails_when_the_target_deregisters)
{
    deregister_between_layers(false);
}

T_PAIR(cue_fails_when_the_source_is_deregistered)
{
    deregister_between_layers(true);
}

/* A layer that awaits only the answer to its signal is not the end of the transfer. */
T_PAIR(cue_stops_while_a_signal_is_unanswered)
{
    g_enter();

    struct t_link link = t_link(t_other, COUNTER + 4096, 0, "busy_timeout=50ms");
    struct cue cue = cue_open(link.agent, 6, 0);
    CUstream stream = g_stream();

    t_barrier(t_other);
    if (t_initiator) {
        CHECK_POSTED(haul->cue_post(cue.handle, stream, prepare(&link, HAUL_WRITE, 0),
                                    WITH_SIGNAL(link, 0)));
        CHECK_OK(haul->cue_release(cue.handle, stream, 1));
        CHECK_EQ(hold(cue, stream, 1), HAUL_OK);
        t_freeze(t_other);
        CHECK_OK(haul->cue_release(cue.handle, stream, 6));
        CU(cuStreamSynchronize, stream);
        CHECK_STATUS(haul->cue_wait(cue.handle, QUIET_US), HAUL_PENDING);
        CHECK_STATUS(haul->region_deregister(link.region), HAUL_EBUSY);
        t_thaw(t_other);
        CHECK_SOON(haul->region_deregister(link.region) == HAUL_OK);
        CHECK_EQ(hold(cue, stream, 6), HAUL_EREVOKED);
    }
    t_barrier(t_other);
    check_untouched_from(&link, 2);
}

T_ROLE(sender_of_two_layers)
{
    struct t_link link = link_up(t_other);
    struct cue cue = cue_open(link.agent, 6, 0);
    CUstream stream = g_stream();

    CHECK_POSTED(
        haul->cue_post(cue.handle, stream, prepare(&link, HAUL_WRITE, 0), WITH_SIGNAL(link, 0)));
    CHECK_OK(haul->cue_release(cue.handle, stream, 2));
    t_barrier(t_other);
}

T_CASE(cue_wait_ends_when_the_sender_dies)
{
    struct t_process *sender = t_spawn("sender_of_two_layers", NULL);
    struct t_link link = link_up(sender);
    struct cue cue = cue_open(link.agent, 6, 0);
    CUstream stream = g_stream();

    CHECK_OK(haul->cue_expect(cue.handle, stream, link.peer, t_at(link.buf, COUNTER), 0));
    CHECK_EQ(hold(cue, stream, 2), HAUL_OK);
    CHECK_OK(haul->cue_hold(cue.handle, stream, 3));
    t_kill(sender);
    CU(cuStreamSynchronize, stream);
    CHECK_EQ(*cue.status, HAUL_ELOST);
    CHECK_ERROR(haul->cue_wait(cue.handle, t_timeout()), HAUL_ELOST, "is lost");
}

T_PAIR(cue_waits_have_deadlines)
{
    struct t_link link = link_up(t_other);
    struct cue cue = cue_open(link.agent, 6, 50000);
    CUstream stream = g_stream();

    if (t_initiator)
        CHECK_POSTED(haul->cue_post(cue.handle, stream, prepare(&link, HAUL_WRITE, 0), NULL));
    else
        CHECK_OK(haul->cue_expect(cue.handle, stream, link.peer, t_at(link.buf, COUNTER), 0));
    CHECK_EQ(hold(cue, stream, 1), HAUL_ETIMEDOUT);
    CHECK_ERROR(haul->cue_wait(cue.handle, t_timeout()), HAUL_ETIMEDOUT,
                t_initiator ? "layer 0 was not released" : "layer 0 has not arrived");
}

T_CASE(idle_agent_holds_no_stream_for_ever)
{
    g_enter();

    struct t_buf *counter = t_buf(T_HOST, 8, 0);
    haul_agent_t agent = t_agent("idle", 0, "progress_thread=off");
    struct cue cue = cue_open(agent, 2, 1000);
    CUstream stream = g_stream();

    t_region(agent, counter);
    CHECK_OK(haul->cue_expect(cue.handle, stream, 0, t_at(counter, 0), 0));
    CHECK_EQ(hold(cue, stream, 1), HAUL_ETIMEDOUT);
    t_write(counter, 0, &(uint64_t){2}, 8);
    CHECK_ERROR(haul->cue_wait(cue.handle, t_timeout()), HAUL_ETIMEDOUT, "went on");
}

T_PAIR(cue_refuses_bad_input)
{
    struct t_link link = link_up(t_other);
    struct cue cue = cue_open(link.agent, 4, 0);
    struct haul_cue_params params = {sizeof(params)};
    haul_xfer_t list = t_prepare_one(&link, HAUL_WRITE, 0, 0, 4096);
    CUstream stream = g_stream();
    haul_cue_t made;

    CHECK_ERROR(haul->cue_open(link.agent, &params, &made), HAUL_EINVAL, "status is NULL");
    params.status = t_alloc(4);
    CHECK_ERROR(haul->cue_open(link.agent, &params, &made), HAUL_EINVAL, "pinned");
    params.timeout_us = HAUL_FOREVER;
    CHECK_ERROR(haul->cue_open(link.agent, &params, &made), HAUL_EINVAL, "a day at most");
    params.layer_count = HAUL_MAX_LAYERS + 1;
    CHECK_ERROR(haul->cue_open(link.agent, &params, &made), HAUL_ELIMIT, "layers");

    CHECK_ERROR(haul->cue_wait(cue.handle, 0), HAUL_ESTATE, "no round");
    CHECK_EQ(hold(cue, stream, 1), HAUL_ESTATE);
    CHECK_ERROR(haul->cue_release(cue.handle, stream, 5), HAUL_EINVAL, "from 1 to the cue's 4");
    CHECK_ERROR(haul->cue_hold(cue.handle, stream, 0), HAUL_EINVAL, "layers is 0");
    CHECK_ERROR(haul->cue_post(cue.handle, stream, list, NULL), HAUL_EINVAL, "list of blocks");
    CHECK_ERROR(haul->cue_post(cue.handle, stream, prepare(&link, HAUL_WRITE, 0), NULL),
                HAUL_EINVAL, "6 layers");
    CHECK_EQ(hold(cue, stream, 1), HAUL_EINVAL);
    CHECK_STATUS(haul->xfer_check(list), HAUL_ESTATE);
    CHECK_ERROR(haul->cue_expect(cue.handle, stream, 0, &made, 0), HAUL_ERANGE, "no registered");
    CHECK_ERROR(haul->cue_expect(cue.handle, stream, 0, t_at(link.buf, 0), UINT64_MAX), HAUL_ERANGE,
                "wraps");
    CHECK_ERROR(
        haul->cue_post(cue_open(t_agent("other", 0, NULL), 1, 0).handle, stream, list, NULL),
        HAUL_EINVAL, "another agent");
    CHECK_OK(haul->cue_close(cue.handle));
    CHECK_ERROR(haul->cue_cancel(cue.handle), HAUL_ESTALE, "cue");
}

/*
 * The sender's graph computes each layer from `model` and releases it. The receiver's waits for
 * each and copies it to `model`, unless the status tells of a failure.
 */
static CUgraphExec capture(const struct t_link *link, struct cue cue, const struct t_buf *model,
                           CUstream stream)
{
    const size_t layer_bytes = cache.pages * cache.page_bytes;

    graph_begin(stream);
    CHECK_ERROR(haul->cue_expect(cue.handle, stream, 0, t_at(link->buf, COUNTER), 0), HAUL_EINVAL,
                "capturing");
    for (uint32_t layer = 0; layer < cache.layers; layer++) {
        uint64_t ours = link->buf->address + layer * layer_bytes;
        uint64_t its = model->address + layer * layer_bytes;
        struct job job = {.ours = t_initiator ? its : ours,
                          .theirs = t_initiator ? ours : its,
                          .counter = t_initiator ? 0 : (uintptr_t)cue.status,
                          .length = layer_bytes};

        if (!t_initiator)
            CHECK_OK(haul->cue_hold(cue.handle, stream, layer + 1));
        kernel_launch("copy_layer", 1, 32, stream, &job);
        if (t_initiator)
            CHECK_OK(haul->cue_release(cue.handle, stream, layer + 1));
    }
    return graph_end(stream);
}

T_PAIR(graph_is_replayed_with_new_pages)
{
    if (t_config.local != T_CUDA || t_config.remote != T_CUDA)
        t_skip("it needs GPU memory");

    struct t_link link = link_up(t_other);

    kernels_load();

    struct t_buf *model = t_buf(T_CUDA, COUNTER, 0);
    struct cue cue = cue_open(link.agent, 6, 0);
    CUstream stream = g_stream();
    CUgraphExec graph = capture(&link, cue, model, stream);

    for (uint64_t request = 0; request < 20; request++) {
        if (t_initiator) {
            t_fill(model, 100 + request);
            CHECK_POSTED(haul->cue_post(cue.handle, stream, prepare(&link, HAUL_WRITE, request),
                                        WITH_SIGNAL(link, 0)));
        } else {
            CHECK_OK(haul->cue_expect(cue.handle, stream, link.peer, t_at(link.buf, COUNTER),
                                      request * cache.layers));
        }
        CU(cuGraphLaunch, graph, stream);
        CU(cuStreamSynchronize, stream);
        CHECK_OK(haul->cue_wait(cue.handle, t_timeout()));
        for (size_t layer = 0; !t_initiator && layer < cache.layers; layer++)
            cache_check(cache, model, true, layer, request, 100 + request);
        t_barrier(t_other);
    }
    if (t_initiator)
        return;
    t_fill(model, 7);
    CHECK_OK(haul->cue_expect(cue.handle, stream, 0, t_at(link.buf, COUNTER), 1000));
    CU(cuGraphLaunch, graph, stream);
    CHECK_OK(haul->cue_cancel(cue.handle));
    CU(cuStreamSynchronize, stream);
    CHECK_EQ(*cue.status, HAUL_ECANCELED);
    CHECK_FILLED(model, 7);
}

/* With this many pages, the GPU keeps their numbers from the first layer for the others. */
T_PAIR(cue_moves_long_layers)
{
    const struct cache wide = {7, 500, 512, 450};

    g_enter();

    struct t_link link = t_link(t_other, cache_bytes(wide), 0, NULL);
    struct cue cue = cue_open(link.agent, 7, 0);
    CUstream stream = g_stream();

    if (!t_initiator)
        return;
    CHECK_POSTED(haul->cue_post(
        cue.handle, stream,
        cache_prepare(wide, link.peer, HAUL_READ, link.buf->address, link.remote, 0), NULL));
    CHECK_OK(haul->cue_release(cue.handle, stream, 6));
    CHECK_EQ(hold(cue, stream, 6), HAUL_OK);
    for (size_t layer = 0; layer < 6; layer++)
        cache_check(wide, link.buf, false, layer, 0, T_TARGET_SEED);
    CHECK_BYTES(link.buf, cache_bytes(wide) / 7 * 6, cache_bytes(wide) / 7, T_INITIATOR_SEED,
                cache_bytes(wide) / 7 * 6);
}
