/* Times what kernels and graphs start, between two agents in one process, and checks every byte. */
#include <time.h>

#include "test/team/gpu_rig.h"

static int64_t now_ns(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int by_value(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static double median_us(int64_t *samples, size_t count)
{
    qsort(samples, count, sizeof(*samples), by_value);

    int64_t middle = samples[count / 2];

    return (double)middle / 1000;
}

static void begin(void)
{
    g_enter();
    kernels_load();
}

/* Two agents with these buffers, which have loaded each other. */
static void pair_up(struct t_buf *first, struct t_buf *second, struct t_link links[2])
{
    for (int i = 0; i < 2; i++) {
        links[i] = (struct t_link){t_agent(NULL, 0, NULL), .buf = i ? second : first};
        links[i].region = t_region(links[i].agent, links[i].buf);
    }
    for (int i = 0; i < 2; i++) {
        links[i].peer = t_load(links[i].agent, t_export(links[!i].agent, NULL));
        links[i].remote = links[!i].buf->address;
    }
}

static void run_job(const char *name, unsigned blocks, unsigned threads, const struct job *job,
                    CUstream stream)
{
    kernel_launch(name, blocks, threads, stream, job);
    CU(cuStreamSynchronize, stream);
    CHECK_EQ(job->outcome->status, HAUL_OK);
    CHECK_EQ(job->outcome->wrong, 0);
}

T_CASE(direct_round_trip)
{
    struct t_link links[2];

    begin();
    pair_up(t_buf(T_CUDA, MIB, 1), t_buf(T_CUDA, MIB, 2), links);

    struct job job = {team_of_link(&links[0], TEAM()).device,
                      team_of_link(&links[1], TEAM()).device,
                      outcome_new(),
                      links[0].buf->address,
                      links[1].buf->address,
                      MIB - 8,
                      7 * KIB,
                      2 * (uint64_t)MAX_SAMPLES,
                      HAUL_PUT_SET};

    for (unsigned threads = 128; threads <= 256; threads *= 2) {
        for (int i = 0; i < 2; i++)
            t_write(links[i].buf, job.counter, &(uint64_t){0}, 8);
        run_job("rally", 2, threads, &job, g_stream());
        printf("7 KiB and a signal each way, blocks of %u threads: %.2f us\n", threads,
               median_us(job.outcome->samples, MAX_SAMPLES));
    }
}

static void time_put_and_flush(size_t length, bool pinned, unsigned blocks, unsigned threads)
{
    const size_t size = length * MAX_SAMPLES;
    struct t_link links[2];

    pair_up(pinned ? g_pinned(size, 1) : t_buf(T_CUDA, size, 1), t_buf(T_SHARED, size, 2), links);

    struct team team = team_of_link(&links[0], TEAM());
    struct job job = {team.device, .outcome = outcome_new(), .length = length,
                      .count = MAX_SAMPLES / blocks};

    CHECK_OK(haul->team_arm(team.handle));
    run_job("put_and_flush", blocks, threads, &job, g_stream());
    CHECK_FILLED(links[1].buf, 1);
    CHECK_OK(haul->team_close(team.handle));
    printf("a queued put of %zu bytes from %s to host memory, and its flush, by %u x %u threads: "
           "%.2f us\n",
           length, pinned ? "pinned" : "GPU", blocks, threads,
           median_us(job.outcome->samples, MAX_SAMPLES));
}

T_CASE(queue_round_trip)
{
    begin();
    time_put_and_flush(64, false, 1, 1);
    time_put_and_flush(7 * KIB, true, 1, 1);
    time_put_and_flush(7 * KIB, false, 1, 128);
    time_put_and_flush(7 * KIB, false, 1, 32);
    time_put_and_flush(7 * KIB, false, 1, 1);
    time_put_and_flush(7 * KIB, false, 32, 128);
}

static void time_flood(enum t_memory to)
{
    enum { PUTS = 1 << 20, RUNS = 5 };
    struct t_link links[2];
    int64_t times[RUNS];

    pair_up(t_buf(T_CUDA, 64 * (size_t)PUTS, 1), t_buf(to, 64 * (size_t)PUTS, 2), links);

    struct team team = team_of_link(&links[0], TEAM());
    struct job job = {team.device, .outcome = outcome_new(), .length = 64, .count = PUTS};
    CUstream stream = g_stream();

    for (int i = 0; i < RUNS; i++) {
        t_fill(links[1].buf, 0);
        CHECK_OK(haul->team_arm(team.handle));
        times[i] = now_ns();
        run_job("flood", 16, 128, &job, stream);
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
        times[i] = now_ns() - times[i];
        CHECK_FILLED(links[1].buf, 1);
    }
    printf("queued puts of 64 bytes to %s memory, delivered: %.1f million a second\n",
           to == T_CUDA ? "GPU" : "host", PUTS / median_us(times, RUNS));
}

T_CASE(queue_rate)
{
    begin();
    time_flood(T_SHARED);
    time_flood(T_CUDA);
}

/* Each layer is a kernel of that length, which ends by storing its number, and then its release.
 * After the last, the graph waits for the transfer and stores one number more. */
static CUgraphExec capture_model(struct cue cue, size_t layers, uint64_t layer_ns,
                                 struct outcome *outcome, CUstream stream)
{
    graph_begin(stream);
    for (uint32_t layer = 1; layer <= layers; layer++) {
        kernel_launch("compute", 1, 1, stream,
                      &(struct job){.outcome = outcome, .count = layer_ns, .side = layer});
        CHECK_OK(haul->cue_release(cue.handle, stream, layer));
    }
    CHECK_OK(haul->cue_hold(cue.handle, stream, (uint32_t)layers));
    kernel_launch("compute", 1, 1, stream,
                  &(struct job){.outcome = outcome, .side = (uint32_t)layers + 1});
    return graph_end(stream);
}

static int64_t await_layer(struct outcome *outcome, size_t layer)
{
    for (int64_t end = t_now() + t_timeout(); *(volatile uint32_t *)&outcome->begun < layer;)
        CHECK_THAT(t_now() < end, "the graph stands still");
    return now_ns();
}

/* A transfer has surely started when its 8 bytes have landed, which the CPU can see at once. */
T_CASE(graph_release)
{
    enum { LAYERS = 32, RUNS = 16 };
    const struct cache cache = {LAYERS, 1, 8, 1};
    int64_t times[RUNS * LAYERS];
    struct t_link links[2];

    begin();
    pair_up(t_buf(T_SHARED, cache_bytes(cache), 1), t_buf(T_SHARED, cache_bytes(cache), 0), links);

    struct cue cue = cue_open(links[0].agent, LAYERS, 0);
    struct outcome *outcome = outcome_new();
    CUstream stream = g_stream();
    CUgraphExec graph = capture_model(cue, LAYERS, 100000, outcome, stream);
    haul_xfer_t xfer =
        cache_prepare(cache, links[0].peer, HAUL_WRITE, links[0].buf->address, links[0].remote, 0);
    volatile uint64_t *landing = t_at(links[1].buf, 0);

    CHECK_OK(t_run(xfer, NULL));
    for (size_t run = 0; run < RUNS; run++) {
        t_fill(links[1].buf, 0);
        outcome->begun = 0;
        CHECK_POSTED(haul->cue_post(cue.handle, stream, xfer, NULL));
        CU(cuGraphLaunch, graph, stream);
        for (size_t layer = 0; layer < LAYERS; layer++) {
            int64_t computed = await_layer(outcome, layer + 1);

            while (!landing[layer])
                CHECK(now_ns() - computed < t_timeout() * 1000);
            times[run * LAYERS + layer] = now_ns() - computed;
        }
        CHECK_OK(haul->cue_wait(cue.handle, t_timeout()));
        CU(cuStreamSynchronize, stream);
        CHECK_FILLED(links[1].buf, 1);
    }
    printf("from a layer's last store in a graph until 8 released bytes have landed: %.2f us\n",
           median_us(times, T_COUNT(times)));
}

/* From the post of a new transfer to its end: the best of some in a row. */
static int64_t time_one_layer(struct cache cache, const struct t_link *link, uint64_t request)
{
    int64_t best = INT64_MAX;

    cache.layers = 1;
    for (size_t layer = 0; layer < 4; layer++) {
        const uint64_t offset = layer * cache_bytes(cache);
        haul_xfer_t xfer = cache_prepare(cache, link->peer, HAUL_WRITE, link->buf->address + offset,
                                         link->remote + offset, request);
        int64_t time = now_ns();

        CHECK_OK(t_run(xfer, NULL));
        time = now_ns() - time;
        best = time < best ? time : best;
    }
    return best;
}

static void time_streaming(struct cache cache, enum t_memory to, uint64_t layer_ns)
{
    enum { RUNS = 15 };
    int64_t tails[RUNS], singles[RUNS];
    struct t_link links[2];

    pair_up(t_buf(T_CUDA, cache_bytes(cache), 1), t_buf(to, cache_bytes(cache), 0), links);

    struct cue cue = cue_open(links[0].agent, (uint32_t)cache.layers, 0);
    struct outcome *outcome = outcome_new();
    CUstream stream = g_stream();
    CUgraphExec graph = capture_model(cue, cache.layers, layer_ns, outcome, stream);

    for (size_t run = 0; run < RUNS; run++) {
        singles[run] = time_one_layer(cache, &links[0], RUNS + run);

        haul_xfer_t all = cache_prepare(cache, links[0].peer, HAUL_WRITE, links[0].buf->address,
                                        links[0].remote, run);

        outcome->begun = 0;
        CHECK_POSTED(haul->cue_post(cue.handle, stream, all, NULL));
        CU(cuGraphLaunch, graph, stream);
        tails[run] = await_layer(outcome, cache.layers);
        tails[run] = await_layer(outcome, cache.layers + 1) - tails[run];
        CHECK_OK(haul->xfer_wait(all, t_timeout()));
        CU(cuStreamSynchronize, stream);
    }
    for (size_t layer = 0; layer < cache.layers; layer++)
        cache_check(cache, links[1].buf, true, layer, RUNS - 1, 1);

    double tail = median_us(tails, RUNS), single = median_us(singles, RUNS);

    printf("%zux%zux%zu to %s memory: the graph goes on %.1f us after the last layer; one layer "
           "takes %.1f us; "
           "%.2f times\n",
           cache.layers, cache.used, cache.page_bytes, to == T_CUDA ? "GPU" : "host", tail, single,
           tail / single);
}

T_CASE(graph_streaming)
{
    begin();
    time_streaming((struct cache){32, 512, 65536, 512}, T_CUDA, 500000);
    time_streaming((struct cache){32, 512, 8192, 512}, T_CUDA, 500000);
    time_streaming((struct cache){32, 512, 8192, 512}, T_SHARED, 500000);
}
