/* Transfers that wait for events, and streams that wait for transfers and counters. */
#include "test/gpu/helpers.h"

#define SIZE MIB
#define GRACE 50000 /* microseconds in which something that must wait could go wrong */

static CUevent record(CUstream stream)
{
    CUevent event;

    CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CU(cuEventRecord, event, stream);
    return event;
}

/* Posts behind the stream's work so far. The event does not outlive the call. */
static void post_behind(haul_xfer_t xfer, CUstream stream)
{
    CUevent event = record(stream);

    CHECK_STATUS(haul->xfer_post(xfer, T_POST(.cuda_event = event)), HAUL_PENDING);
    CU(cuEventDestroy, event);
}

static void copy_in(CUstream stream, const struct t_buf *to, const struct t_buf *from)
{
    CU(cuMemcpyAsync, to->address, from->address, SIZE, stream);
}

static void expect_blocked(CUstream stream)
{
    t_sleep(GRACE);
    CHECK(!g_is_idle(stream));
}

static const struct haul_event *expect_released(haul_agent_t agent, CUstream stream, int status)
{
    const struct haul_event *event = NULL;

    CHECK_SOON(g_is_idle(stream));
    /* It must be there already. */
    CHECK_OK(haul->event_next(agent, 0, &event));
    CHECK_EQ(event->type, HAUL_EVENT_STREAM_FAILED);
    CHECK_THAT(event->status == status, "%s: %s", haul->status_name(event->status), event->reason);
    return t_defer((void (*)(void *))haul->event_free, (void *)event);
}

static struct t_link begin(const char *options)
{
    g_enter();
    return t_link(t_other, SIZE, 0, options);
}

T_PAIR(order_transfer_waits_for_an_event)
{
    struct t_link link = begin(NULL);

    if (t_initiator) {
        struct t_buf *fresh = t_buf(T_CUDA, SIZE, 7);
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE);
        CUstream stream = g_stream();
        struct g_flag *flag = g_block_stream(stream);

        copy_in(stream, link.buf, fresh);
        post_behind(xfer, stream);
        CHECK_STATUS(haul->xfer_wait(xfer, GRACE), HAUL_PENDING);
        g_set_flag(flag);
        CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, 7);
}

static haul_mark_t mark_of(haul_agent_t agent, CUstream stream)
{
    haul_mark_t mark;

    CHECK_OK(haul->stream_mark(agent, 0, stream, &mark));
    return mark;
}

T_PAIR(order_transfers_and_notifications_follow_marks)
{
    struct t_link link = begin(NULL);

    if (!t_initiator) {
        t_barrier(t_other);
        EXPECT_NO_EVENT(link.agent, GRACE);
        t_barrier(t_other);
        EXPECT_MESSAGE(link.agent, "first");
        EXPECT_MESSAGE(link.agent, "second");
        t_barrier(t_other);
        CHECK_FILLED(link.buf, 7);
        return;
    }

    struct t_buf *fresh = t_buf(T_CUDA, SIZE, 7);
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE);
    CUstream stream = g_stream();
    haul_mark_t marks[2] = {mark_of(link.agent, stream)};
    struct g_flag *flag = g_block_stream(stream);

    CHECK_EQ(marks[0], 0);
    copy_in(stream, link.buf, fresh);
    marks[1] = mark_of(link.agent, stream);
    CHECK_STATUS(haul->mark_wait(link.agent, 12345, 0), HAUL_EINVAL);
    CHECK_STATUS(haul->xfer_post(xfer, T_POST(.mark_count = 1)), HAUL_EINVAL);
    CHECK_STATUS(haul->xfer_post(xfer, T_POST(.marks = marks, .mark_count = 2)), HAUL_PENDING);
    CHECK_OK(haul->notify_after(link.peer, "first", 5, marks, 2));
    CHECK_OK(haul->notify(link.peer, "second", 6));
    t_barrier(t_other);
    CHECK_STATUS(haul->mark_wait(link.agent, marks[1], GRACE), HAUL_PENDING);
    CHECK_STATUS(haul->xfer_check(xfer), HAUL_PENDING);
    t_barrier(t_other);
    g_set_flag(flag);
    CHECK_OK(haul->mark_wait(link.agent, marks[1], t_timeout()));
    CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    t_barrier(t_other);
}

static void store_status(int status, const char *reason, void *word)
{
    __atomic_store_n((int *)word, status, __ATOMIC_RELEASE);
}

T_CASE(order_failed_hold_fails_only_the_marks_behind_it)
{
    static int outcome;

    g_enter();

    haul_agent_t agent = t_agent(NULL, 0, NULL);
    struct t_buf *counter = t_buf(T_HOST, 8, 0);
    CUstream stream = g_stream();
    struct haul_hold_params hold = {sizeof(hold),
                                    HAUL_HOLD_DEVICE,
                                    stream,
                                    .counter = (void *)(uintptr_t)counter->address,
                                    .value = UINT64_MAX,
                                    .timeout_us = HAUL_FOREVER,
                                    .fn = store_status,
                                    .arg = &outcome};
    haul_region_t region = t_region(agent, counter);

    CHECK_EQ(mark_of(agent, stream), 0);

    struct g_flag *flag = g_block_stream(stream);
    haul_mark_t ahead = mark_of(agent, stream);

    CHECK_OK(haul->stream_hold(agent, &hold));

    haul_mark_t behind = mark_of(agent, stream);

    CHECK_OK(haul->region_deregister(region));
    EXPECT_EVENT(agent, HAUL_EVENT_STREAM_FAILED);
    CHECK_EQ(__atomic_load_n(&outcome, __ATOMIC_ACQUIRE), HAUL_EREVOKED);
    g_set_flag(flag);
    CHECK_OK(haul->mark_wait(agent, ahead, t_timeout()));
    CHECK_STATUS(haul->mark_wait(agent, behind, t_timeout()), HAUL_EFENCE);
}

T_PAIR(order_event_may_be_recorded_again)
{
    struct t_link link = begin(NULL);

    if (t_initiator) {
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE);
        CUstream stream = g_stream();
        struct g_flag *first = g_block_stream(stream);
        CUevent event = record(stream);

        CHECK_STATUS(haul->xfer_post(xfer, T_POST(.cuda_event = event)), HAUL_PENDING);

        struct g_flag *second = g_block_stream(stream);

        CU(cuEventRecord, event, stream);
        g_set_flag(first);
        CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
        g_set_flag(second);
        CU(cuEventDestroy, event);
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
}

/* More layers than the GPU has hardware queues. */
T_PAIR(order_each_layer_goes_when_it_is_ready)
{
    enum { LAYERS = 32, LAYER = SIZE / LAYERS };
    struct t_link link = begin(NULL);
    struct g_flag *flags[LAYERS];
    haul_xfer_t xfers[LAYERS];
    CUstream stream = g_stream();

    for (size_t i = 0; t_initiator && i < LAYERS; i++) {
        xfers[i] = t_prepare_one(&link, HAUL_WRITE, i * LAYER, i * LAYER, LAYER);
        flags[i] = g_block_stream(stream);
        post_behind(xfers[i], stream);
    }
    for (size_t i = 0; t_initiator && i < LAYERS; i++) {
        CHECK_STATUS(haul->xfer_check(xfers[i]), HAUL_PENDING);
        g_set_flag(flags[i]);
        CHECK_OK(haul->xfer_wait(xfers[i], t_timeout()));
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
}

/* The connection's first transfer: everything that it needs is set up while the stream is held. */
T_PAIR(order_stream_waits_for_a_transfer)
{
    struct t_link link = begin(NULL);

    if (t_initiator) {
        struct t_buf *seen = t_buf(T_CUDA, SIZE, 0);
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_READ, 0, 0, SIZE);
        CUstream before = g_stream(), after = g_stream();
        struct g_flag *flag = g_block_stream(before);

        post_behind(xfer, before);
        CHECK_OK(haul->stream_wait_xfer(xfer, after));
        copy_in(after, seen, link.buf);
        expect_blocked(after);
        g_set_flag(flag);
        CHECK_SOON(g_is_idle(after));
        CHECK_FILLED(seen, T_TARGET_SEED);
        EXPECT_NO_EVENT(link.agent, 0);
    }
    t_barrier(t_other);
}

T_PAIR(order_failed_transfer_releases_the_stream)
{
    struct t_link link = begin(NULL);

    if (t_initiator) {
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE);
        CUstream before = g_stream(), after = g_stream();
        struct g_flag *flag = g_block_stream(before);

        post_behind(xfer, before);
        CHECK_OK(haul->stream_wait_xfer(xfer, after));
        CHECK_OK(haul->xfer_cancel(xfer));
        CHECK_EQ(expect_released(link.agent, after, HAUL_ECANCELED)->xfer, xfer);
        g_set_flag(flag);
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, t_initiator ? T_INITIATOR_SEED : T_TARGET_SEED);
}

/* The free waits for the held stream, and keeps the library from reading the counter. */
T_PAIR(order_deadlock_in_the_driver_is_broken)
{
    struct t_link link = begin("timeout=1s");

    if (t_initiator) {
        struct t_buf *doomed = t_buf(T_CUDA, 4 * MIB, 0);
        CUstream stream = g_stream();

        CHECK_OK(haul->stream_wait_counter(link.agent, stream, t_at(link.buf, 0), UINT64_MAX,
                                           HAUL_FOREVER));
        t_buf_free(doomed);
        CHECK_HAS(expect_released(link.agent, stream, HAUL_ETIMEDOUT)->reason, "cudaFree");
    }
    t_barrier(t_other);
}

static void wait_for_counter(enum t_memory kind)
{
    struct t_link link = begin(NULL);
    struct t_link counters = g_link(t_buf(kind, 4096, 0), NULL);

    if (t_initiator) {
        haul_xfer_t signal = t_prepare(counters.peer, HAUL_WRITE, NULL, 0);

        for (int i = 0; i < 2; i++) {
            t_barrier(t_other);
            t_move(&link, HAUL_WRITE, i * SIZE / 2, i * SIZE / 2, SIZE / 2);
            CHECK_OK(t_run(signal, T_POST(.flags = HAUL_POST_SIGNAL_ADD, .signal_value = 5,
                                          .signal_address = counters.remote + 8)));
            t_barrier(t_other);
        }
    } else {
        struct t_buf *seen = g_pinned(SIZE, 0);
        CUstream stream = g_stream();

        CHECK_OK(haul->stream_wait_counter(counters.agent, stream, t_at(counters.buf, 8), 10,
                                           t_timeout()));
        copy_in(stream, seen, link.buf);
        for (int i = 0; i < 2; i++) {
            expect_blocked(stream);
            t_barrier(t_other);
            t_barrier(t_other);
        }
        CHECK_SOON(g_is_idle(stream));
        CHECK_FILLED(seen, T_INITIATOR_SEED);
        EXPECT_NO_EVENT(counters.agent, 0);
    }
    t_barrier(t_other);
}

T_PAIR(order_stream_waits_for_a_gpu_counter)
{
    wait_for_counter(T_CUDA);
}

T_PAIR(order_stream_waits_for_a_host_counter)
{
    wait_for_counter(T_HOST);
}

T_CASE(order_counter_that_stays_low_releases_the_stream)
{
    g_enter();

    struct t_buf *buf = t_buf(T_CUDA, 4096, 0);
    haul_agent_t agent = t_agent("agent", 0, NULL);
    haul_region_t region = t_region(agent, buf);
    CUstream stream = g_stream();

    CHECK_OK(haul->stream_wait_counter(agent, stream, t_at(buf, 16), 1, GRACE));
    CHECK_EQ(expect_released(agent, stream, HAUL_ETIMEDOUT)->user_data, buf->address + 16);

    CHECK_OK(haul->stream_wait_counter(agent, stream, t_at(buf, 16), 1, HAUL_FOREVER));
    CHECK_OK(haul->region_deregister(region));
    expect_released(agent, stream, HAUL_EREVOKED);

    t_region(agent, buf);
    CHECK_OK(haul->stream_wait_counter(agent, NULL, t_at(buf, 16), 1, HAUL_FOREVER));
    expect_blocked(NULL);
    CHECK_OK(haul->agent_destroy(agent));
    CHECK_SOON(g_is_idle(NULL));
}

T_CASE(order_waits_leave_one_hardware_queue_free)
{
    enum { QUEUES = 8 };

    if (getenv("CUDA_DEVICE_MAX_CONNECTIONS"))
        t_skip("the number of hardware queues is not the default");
    g_enter();

    struct t_buf *buf = t_buf(T_CUDA, 4096, 0);
    haul_agent_t agent = t_agent("agent", 0, NULL);
    CUstream streams[QUEUES];

    t_region(agent, buf);
    for (int i = 0; i < QUEUES; i++)
        streams[i] = g_stream();
    for (int i = 0; i < 3 * (QUEUES - 1); i++)
        CHECK_OK(haul->stream_wait_counter(agent, streams[i / 3], t_at(buf, 0), 1, t_timeout()));
    CHECK_ERROR(haul->stream_wait_counter(agent, streams[QUEUES - 1], t_at(buf, 0), 1, 0),
                HAUL_ELIMIT, "CUDA_DEVICE_MAX_CONNECTIONS");

    haul_xfer_t signal = t_prepare(t_load(agent, t_export(agent, NULL)), HAUL_WRITE, NULL, 0);

    CHECK_OK(t_run(signal, T_POST(.flags = HAUL_POST_SIGNAL_SET, .signal_address = buf->address,
                                  .signal_value = 1)));
    for (int i = 0; i < QUEUES; i++)
        CHECK_SOON(g_is_idle(streams[i]));
    EXPECT_NO_EVENT(agent, 0);
}
