/* What many peers cost an agent, and many blocks a thread. */
#include <sys/resource.h>

#include "test/verbs/sim/scene.h"

#define PEERS 512
#define BLOCK (8 * KIB)
#define CROWD BASE "timeout=60s"

static void need_benchmark(void)
{
    if (!getenv("HAUL_TEST_BENCH"))
        t_skip("bench/verbs runs it");
}

static double anonymous_mib(void)
{
    return (double)t_sum_lines("/proc/self/status", "RssAnon:") / KIB;
}

/* The process's only buffer, on GPU 0. A crowd needs many descriptors. */
static struct t_buf *start_crowd(void)
{
    struct rlimit limit;

    CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
    sim_start(V_NESTED);
    sim.peermem = true;

    struct t_buf *buf = t_buf(T_HOST, MIB, 1);

    sim_on_gpu(buf, 0);
    return buf;
}

/* Keeps a rail busy with reads, which ask for the most queue pairs. Then it uses the GPU's ring. */
static void read_from(haul_peer_t peer, const struct t_buf *buf, uint64_t remote)
{
    struct haul_block blocks[MIB / BLOCK];

    for (size_t size = BLOCK; size >= 256; size /= 32) {
        for (size_t i = 0; i < T_COUNT(blocks); i++)
            blocks[i] = (struct haul_block){buf->address + MIB - (i + 1) * BLOCK,
                                            remote + MIB - (i + 1) * BLOCK, size};

        haul_xfer_t xfer = t_prepare(peer, HAUL_READ, blocks, T_COUNT(blocks));

        CHECK_OK(t_run(xfer, NULL));
        CHECK_OK(t_run(xfer, NULL));
        CHECK_OK(haul->xfer_release(xfer));
    }
}

/* A share of the hub's peers. Each reads from the hub, and is read by it. */
T_ROLE(crowd)
{
    struct t_buf *buf = start_crowd();
    struct t_blob hub = t_receive_blob(t_other);
    uint64_t remote = t_swap_u64(t_other, buf->address);

    t_deadline(600);
    while (t_receive_u64(t_other)) {
        haul_agent_t agent = t_agent("peer", 0, CROWD);

        t_region(agent, buf);
        read_from(t_load(agent, hub), buf, remote);

        struct t_blob own = t_export(agent, NULL);

        t_send(t_other, own.data, own.length);
    }
    CHECK_FILLED(buf, 1);
}

T_CASE(scale_to_512_peers)
{
    need_benchmark();
    t_deadline(600);

    struct t_buf *buf = start_crowd();
    double before = anonymous_mib();
    haul_agent_t hub = t_agent("hub", 0, CROWD);
    struct t_process *crowds[16];
    uint64_t remotes[T_COUNT(crowds)];
    double most = 0;

    t_region(hub, buf);

    struct t_blob blob = t_export(hub, NULL);

    for (size_t i = 0; i < T_COUNT(crowds); i++) {
        crowds[i] = t_spawn("crowd", "");
        t_send(crowds[i], blob.data, blob.length);
        remotes[i] = t_swap_u64(crowds[i], buf->address);
    }
    for (size_t i = 0; i < PEERS; i++) {
        struct t_process *crowd = crowds[i % T_COUNT(crowds)];

        t_send_u64(crowd, true);
        read_from(t_load(hub, t_receive_blob(crowd)), buf, remotes[i % T_COUNT(crowds)]);

        double mib =
            anonymous_mib() - before + (double)(sim.queue_bytes + sim.gpu_buffer_bytes) / MIB;

        most = mib > most ? mib : most;
    }
    printf("%d peers, each way: %d queue pairs (target 2048), at most %.0f MiB (target 400); now "
           "%.0f MiB of queues and %.0f MiB on the GPU\n",
           PEERS, sim.qps, most, (double)sim.queue_bytes / MIB, (double)sim.gpu_buffer_bytes / MIB);
    CHECK(sim.qps <= 2048 && most <= 400);
    CHECK_FILLED(buf, 1);
    for (size_t i = 0; i < T_COUNT(crowds); i++) {
        t_send_u64(crowds[i], false);
        t_join(crowds[i]);
    }
}

static int by_value(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* One request of 80x512x8192 from its page numbers to its release, on a NIC that moves nothing. */
T_CASE(scale_to_100_gb_a_second)
{
    enum { LAYERS = 80, PAGES = 512, ROUNDS = 101 };
    uint64_t bases[2][LAYERS];
    uint32_t pages[2][PAGES];
    int64_t took[ROUNDS];
    haul_agent_t agents[2];

    need_benchmark();
    sim_start(V_SWITCHED);
    sim.peermem = true;
    for (int side = 0; side < 2; side++) {
        struct t_buf *buf = t_buf(T_HOST, LAYERS * PAGES * BLOCK, 0);

        sim_on_gpu(buf, 0);
        agents[side] = t_agent("a", 0, side ? BASE : BASE "progress_thread=off");
        t_region(agents[side], buf);
        for (int i = 0; i < LAYERS; i++)
            bases[side][i] = buf->address + (size_t)i * PAGES * BLOCK;
    }

    haul_peer_t peer = t_load(agents[0], t_export(agents[1], NULL));

    sim.instant = true;
    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        for (int round = 0; round < ROUNDS; round++) {
            struct haul_xfer_params params = {.size = sizeof(params),
                                              .op = op,
                                              .layer_count = LAYERS,
                                              .block_length = BLOCK,
                                              .local = {bases[0], pages[0], PAGES},
                                              .remote = {bases[1], pages[1], PAGES}};
            unsigned requests = sim.requests;
            haul_xfer_t xfer;

            for (int i = 0; i < PAGES; i++) {
                pages[0][i] = (i * 37 + round) % PAGES;
                pages[1][i] = (i * 101 + round) % PAGES;
            }

            int64_t start = t_now();

            CHECK_OK(haul->xfer_prepare(peer, &params, &xfer));
            CHECK_OK(t_run(xfer, NULL));
            CHECK_OK(haul->xfer_release(xfer));
            took[round] = t_now() - start;
            CHECK(sim.requests - requests >= LAYERS * PAGES);
        }
        qsort(took, ROUNDS, sizeof(*took), by_value);

        int64_t median = took[ROUNDS / 2];

        printf("%s 80x512x8192: one thread posts %.0f GB/s (target 100), %.1f ns a block\n",
               op == HAUL_WRITE ? "write" : "read",
               (double)(LAYERS * PAGES * BLOCK) / 1e3 / (double)median,
               1e3 * (double)median / (LAYERS * PAGES));
    }
}
