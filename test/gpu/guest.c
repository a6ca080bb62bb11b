/* The library and a program whose kernels run, or whose streams wait, do not stall each other. */
#include "test/gpu/helpers.h"

#define KERNEL_US 900000

static void launch_soon(CUstream stream)
{
    g_spin(stream, 0, false);
    CHECK_SOON(g_is_idle(stream));
}

/* A stall would make a launch last until the long kernel has ended. */
static void withdraw_beside_a_kernel(struct t_buf *buf, const char *options)
{
    struct t_link link = g_link(buf, options);

    if (t_initiator) {
        CUstream model = g_stream(), other = g_stream();

        g_spin_load();
        t_move(&link, HAUL_WRITE, 0, 0, MIB);
        g_spin(model, KERNEL_US, false);
        t_barrier(t_other);
        t_barrier(t_other);
        for (int64_t end = t_now() + KERNEL_US * 2 / 3; t_now() < end; t_sleep(10000))
            launch_soon(other);
        CHECK(options || g_simulated() || !g_is_idle(model));
        CHECK_SOON(g_is_idle(model));
        CHECK_SOON(!g_simulated() || !g_sim_count("sim_imports"));
        if (g_simulated())
            CHECK_EQ(g_sim_count("sim_stalls"), options != NULL);
    } else {
        t_barrier(t_other);
        CHECK_OK(haul->region_deregister(link.region));
        t_barrier(t_other);
    }
    t_barrier(t_other);
}

T_PAIR(guest_unmaps_gpu_memory_when_the_gpu_is_idle)
{
    g_enter();
    withdraw_beside_a_kernel(t_buf(T_CUDA, MIB, 0), NULL);
}

T_PAIR(guest_unpins_host_memory_when_the_gpu_is_idle)
{
    g_enter();
    withdraw_beside_a_kernel(t_buf(t_initiator ? T_CUDA : T_SHARED, MIB, 0), NULL);
}

T_PAIR(guest_unmaps_sooner_if_told_to)
{
    g_enter();
    withdraw_beside_a_kernel(t_buf(T_CUDA, MIB, 0), "gpu_unmap_after=0");
}

static const struct haul_post_params *signal_to(uint64_t address, uint32_t flags, uint64_t value)
{
    struct haul_post_params *params = t_alloc(sizeof(*params));

    *params = *T_POST(.flags = flags, .signal_address = address, .signal_value = value);
    return params;
}

/* The kernel outlasts the option timeout. */
T_PAIR(guest_signal_behind_full_sms_stops_nothing_else)
{
    g_enter();

    struct t_link link = g_link(t_buf(T_CUDA, 4096, 0), "timeout=400ms");
    haul_xfer_t signal = t_prepare(link.peer, HAUL_WRITE, NULL, 0);

    CHECK_OK(t_run(signal, signal_to(link.remote + 16, HAUL_POST_SIGNAL_ADD, 1)));
    t_barrier(t_other);
    if (t_initiator) {
        t_barrier(t_other);
        CHECK_OK(t_run(signal, signal_to(link.remote, HAUL_POST_SIGNAL_SET, 5)));
        CHECK_STATUS(haul->xfer_post(signal, signal_to(link.remote,
                                                       HAUL_POST_SIGNAL_ADD | HAUL_POST_NOTIFY, 2)),
                     HAUL_PENDING);
        CHECK_OK(haul->notify(link.peer, "alive", 5));
        CHECK_OK(haul->xfer_wait(signal, t_timeout()));
    } else {
        CUstream model = g_stream();

        g_spin_load();
        g_spin(model, KERNEL_US, true);
        t_sleep(20000);
        t_barrier(t_other);
        EXPECT_MESSAGE(link.agent, "alive");
        CHECK_EQ(t_counter(link.agent, link.buf, 0), 5);
        CHECK(!g_is_idle(model));
        EXPECT_MESSAGE(link.agent, "");
        CHECK_EQ(t_counter(link.agent, link.buf, 0), 7);
    }
    t_barrier(t_other);
}

T_PAIR(guest_lease_lasts_until_the_gpu_has_applied_its_signal)
{
    enum { SIGNALLING = 1, OTHER };

    g_enter();

    struct t_link link = g_link(t_buf(T_CUDA, 4096, 0), NULL);
    haul_xfer_t signal = t_prepare(link.peer, HAUL_WRITE, NULL, 0);

    for (uint64_t id = SIGNALLING; id <= OTHER; id++) {
        struct haul_lease_params lease = {sizeof(lease), .id = id, .duration_us = HAUL_FOREVER};

        CHECK_OK(haul->lease_open(link.agent, &lease, NULL));
    }
    t_barrier(t_other);
    if (t_initiator) {
        CHECK_OK(t_run(signal, T_POST(.flags = HAUL_POST_SIGNAL_ADD, .signal_address = link.remote,
                                      .signal_value = 1, .lease = OTHER)));
        t_barrier(t_other);
        t_barrier(t_other);
        CHECK_POSTED(haul->xfer_post(signal, T_POST(.flags = HAUL_POST_SIGNAL_ADD,
                                                    .signal_address = link.remote,
                                                    .signal_value = 2, .lease = SIGNALLING)));
        CHECK_OK(haul->notify(link.peer, "sent", 4));
        CHECK_OK(haul->xfer_wait(signal, t_timeout()));
    } else {
        g_spin_load();
        t_barrier(t_other);
        g_spin(g_stream(), KERNEL_US, true);
        t_sleep(20000);
        t_barrier(t_other);
        EXPECT_MESSAGE(link.agent, "sent");
        CHECK_OK(haul->lease_revoke(link.agent, OTHER, 0));
        CHECK_STATUS(haul->lease_revoke(link.agent, SIGNALLING, 0), HAUL_EBUSY);
        CHECK_OK(haul->lease_revoke(link.agent, SIGNALLING, t_timeout()));
        CHECK_EQ(t_counter(link.agent, link.buf, 0), 3);
    }
    t_barrier(t_other);
}

T_PAIR(guest_wait_is_served_though_its_followers_fill_all_queues)
{
    g_enter();

    struct t_link link = g_link(t_buf(T_CUDA, 4096, 0), NULL);

    if (t_initiator) {
        t_barrier(t_other);
        CHECK_OK(t_run(t_prepare(link.peer, HAUL_WRITE, NULL, 0),
                       signal_to(link.remote, HAUL_POST_SIGNAL_ADD, 1)));
    } else {
        CUstream streams[12];
        CUevent event;

        g_spin_load();
        for (size_t i = 0; i < T_COUNT(streams); i++)
            streams[i] = g_stream();
        CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
        CHECK_OK(
            haul->stream_wait_counter(link.agent, streams[0], t_at(link.buf, 0), 1, HAUL_FOREVER));
        CU(cuEventRecord, event, streams[0]);
        for (size_t i = 1; i < T_COUNT(streams); i++) {
            CU(cuStreamWaitEvent, streams[i], event, 0);
            g_spin(streams[i], 0, false);
        }
        t_sleep(50000);
        CHECK(!g_is_idle(streams[1]));
        t_barrier(t_other);
        for (size_t i = 0; i < T_COUNT(streams); i++)
            CHECK_SOON(g_is_idle(streams[i]));
        CU(cuEventDestroy, event);
    }
    t_barrier(t_other);
    CHECK_EQ(t_counter(link.agent, link.buf, 0), !t_initiator);
    EXPECT_NO_EVENT(link.agent, 0);
}

/* Holds all streams that it may, one of which a transfer then waits for. */
static void leave_one_queue(unsigned queues)
{
    if (getenv("CUDA_DEVICE_MAX_CONNECTIONS"))
        t_skip("the number of hardware queues is not the default");
    g_enter();

    struct t_buf *gate = t_buf(T_HOST, 4096, 0);
    struct t_link link = {.agent = t_agent("agent", 0, NULL), .buf = t_buf(T_CUDA, MIB, 1)};
    CUstream stream = NULL;
    CUevent event;

    t_region(link.agent, gate);
    t_region(link.agent, link.buf);
    link.peer = t_load(link.agent, t_export(link.agent, NULL));
    link.remote = link.buf->address;
    for (unsigned i = 1; i < queues; i++)
        CHECK_OK(haul->stream_wait_counter(link.agent, stream = g_stream(), t_at(gate, 0), 1,
                                           HAUL_FOREVER));
    CHECK_ERROR(haul->stream_wait_counter(link.agent, g_stream(), t_at(gate, 0), 1, 0), HAUL_ELIMIT,
                "hardware queues");
    CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CU(cuEventRecord, event, stream);

    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 4096, 4096);

    CHECK_ERROR(haul->xfer_post(xfer, T_POST(.cuda_event = event)), HAUL_ELIMIT, "hardware queues");
    CHECK_OK(t_run(xfer, NULL));
    __atomic_store_n((uint64_t *)t_at(gate, 0), 1, __ATOMIC_RELEASE);
    CHECK_SOON(g_is_idle(stream));
    CHECK_OK(t_run(xfer, T_POST(.cuda_event = event)));
    CU(cuEventDestroy, event);
}

T_CASE(guest_event_that_would_take_the_last_queue_is_refused)
{
    leave_one_queue(8);
}

T_CASE(guest_under_mps_has_two_queues)
{
    g_sim_fault("mps");
    leave_one_queue(2);
}
