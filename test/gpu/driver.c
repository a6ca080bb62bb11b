/* Drivers and machines that lack something, or that promise what they do not keep. */
#include "test/gpu/helpers.h"

#define SIZE (3 * CHUNK)

static void refuse_warnings(int level, const char *line, void *unused)
{
    CHECK_THAT(level > HAUL_LOG_WARN, "%s", line);
}

static void restore_log(void *unused)
{
    haul->log_callback(NULL, NULL);
}

/* A real driver takes the same text with CUDA_FORCE_PTX_JIT=1. */
T_PAIR(driver_of_an_older_toolkit_runs_the_kernel)
{
    if (!getenv("CUDA_FORCE_PTX_JIT"))
        g_sim_fault("old-driver");
    CHECK_OK(haul->log_callback(refuse_warnings, NULL));
    t_defer(restore_log, NULL);
    g_exchange(t_buf(T_CUDA, SIZE, G_SEED), "local/cuda-ipc", "");
}

/* A real driver loads none with CUDA_FORCE_PTX_JIT=1 and CUDA_DISABLE_PTX_JIT=1. */
T_PAIR(driver_without_our_kernels_copies_and_signals)
{
    if (!getenv("CUDA_DISABLE_PTX_JIT"))
        g_sim_fault("no-kernels");
    g_exchange(t_buf(T_CUDA, SIZE, G_SEED), "local/cuda-ipc", "");

    struct t_link link = g_link(t_buf(T_CUDA, 4096, 0), NULL);
    haul_xfer_t signals[8];

    for (size_t i = 0; i < T_COUNT(signals); i++) {
        signals[i] = t_prepare(link.peer, HAUL_WRITE, NULL, 0);
        CHECK_POSTED(haul->xfer_post(signals[i], T_POST(.flags = HAUL_POST_SIGNAL_ADD,
                                                        .signal_address = link.remote,
                                                        .signal_value = 1 << i)));
    }
    for (size_t i = 0; i < T_COUNT(signals); i++)
        CHECK_OK(haul->xfer_wait(signals[i], t_timeout()));
    t_barrier(t_other);
    CHECK_EQ(t_counter(link.agent, link.buf, 0), 255);
}

T_PAIR(driver_whose_peer_access_is_deaf_is_found_out)
{
    g_sim_fault(t_initiator ? "deaf-peer" : "");
    g_exchange(t_buf(T_CUDA, SIZE, G_SEED), "local/cuda-host", "a test copy gave wrong bytes");
}

T_PAIR(driver_shares_a_fabric_handle)
{
    g_sim_fault("");
    g_enter();
    g_exchange(g_virtual(20, G_FABRIC, G_SEED), "local/cuda-ipc", "");
}

T_PAIR(driver_that_imports_no_fabric_handle_stages)
{
    g_sim_fault("no-imex");
    g_enter();
    g_exchange(g_virtual(3, G_FABRIC, G_SEED), "local/cuda-ring", "fabric handle");
}

static void count_refusals(const char *section, const char *item, const char *key,
                           const char *value, void *count)
{
    *(int *)count += !strcmp(key, "no_gpudirect") && strstr(value, "flushed");
}

T_CASE(driver_without_a_flush_gets_no_gpudirect)
{
    haul_agent_t agent = t_agent("agent", 0, NULL);

    for (int lacks = 0; lacks < 2; lacks++) {
        int count = 0;

        g_sim_fault(lacks ? "no-flush" : "");
        CHECK_OK(haul->describe(agent, count_refusals, &count));
        CHECK_EQ(count, lacks);
    }
}
