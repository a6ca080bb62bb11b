/* A loaded blob's GPU memory is mapped before the first transfer, where that can do no harm. */
#include "test/gpu/helpers.h"

#define IPC "local/cuda-ipc"
#define QUIET_US 150000

/* Waits for the mappings of earlier cases to go. Only the simulated driver counts them. */
static void need_no_imports(void)
{
    if (!g_simulated())
        t_skip("only the simulated driver shows its mappings");
    CHECK_SOON(!g_sim_count("sim_imports"));
}

static struct t_link begin(enum t_memory kind, const char *options)
{
    return t_link_buf(t_other, t_buf(kind, MIB, G_SEED), T_NO_LOAD, options);
}

static void check_read(const struct t_link *link)
{
    g_run(t_prepare_one(link, HAUL_READ, 0, 0, MIB), IPC);
    CHECK_BYTES(link->buf, 0, MIB, T_TARGET_SEED, 0);
}

/* There are more regions than keys are asked for at once, and the GPU is registered last. */
T_PAIR(premap_reaches_every_layer)
{
    enum { LAYERS = 20 };

    need_no_imports();

    struct t_link link = begin(T_HOST, NULL);

    for (int i = 0; !t_initiator && i < LAYERS; i++)
        t_region(link.agent, t_buf(T_CUDA, 4096, 0));
    if (t_initiator) {
        t_load(link.agent, t_receive_blob(t_other));
        t_sleep(QUIET_US);
        CHECK_EQ(g_sim_count("sim_imports"), 0);
        t_region(link.agent, t_buf(T_CUDA, 4096, 0));
        CHECK_SOON(g_sim_count("sim_imports") == LAYERS);
    } else {
        struct t_blob blob = t_export(link.agent, NULL);

        t_send(t_other, blob.data, blob.length);
    }
    t_barrier(t_other);
}

T_PAIR(premap_follows_the_options)
{
    static const char *const options[] = {"progress_thread=off", ("disable=" IPC), "staging=always",
                                          "notify=tcp"};

    need_no_imports();
    for (size_t i = 0; i < T_COUNT(options); i++) {
        struct t_link link = begin(T_CUDA, t_initiator ? options[i] : NULL);

        if (t_initiator)
            t_load(link.agent, link.blob);
        for (int64_t end = t_now() + QUIET_US; t_initiator && t_now() < end; t_sleep(1000))
            CHECK(haul->agent_progress(link.agent) >= 0);
        CHECK_EQ(g_sim_count("sim_imports"), 0);
        t_barrier(t_other);
    }
}

T_PAIR(premap_keeps_no_refusal)
{
    struct t_link link = begin(T_CUDA, NULL);

    if (!t_initiator)
        CHECK_OK(haul->region_suspend(link.region));
    t_barrier(t_other);
    if (t_initiator) {
        link.peer = t_load(link.agent, link.blob);
        t_sleep(QUIET_US);
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_OK(haul->region_resume(link.region));
    t_barrier(t_other);
    if (t_initiator)
        check_read(&link);
    t_barrier(t_other);
}

/* The owner is frozen once the link is up, so that it does not answer the engine's greeting. */
T_PAIR(premap_does_not_lose_a_paused_peer)
{
    struct t_link link = begin(t_initiator ? T_HOST : T_CUDA, "timeout=300ms");

    if (t_initiator) {
        link.peer = t_load(link.agent, link.blob);
        CHECK_SOON(t_peer_info(link.peer).state == HAUL_PEER_CONNECTED);
        t_freeze(t_other);
        link.buf = t_buf(T_CUDA, MIB, 0);
        t_region(link.agent, link.buf);
        t_sleep(900000);
        CHECK_EQ(t_peer_info(link.peer).state, HAUL_PEER_CONNECTED);
        t_thaw(t_other);
        check_read(&link);
    }
    t_barrier(t_other);
}
