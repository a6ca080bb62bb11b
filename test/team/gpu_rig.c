/* Cues, paged caches, the tests' kernels and graphs. */
#include "test/team/gpu_rig.h"

#include <limits.h>
#include <unistd.h>

static CUmodule module;

struct cue cue_open(haul_agent_t agent, uint32_t layers, int64_t timeout_us)
{
    int32_t *status = t_at(g_pinned(4096, 0), 0);
    struct haul_cue_params params = {sizeof(params), 0, status, timeout_us, layers};
    struct cue cue = {0, status};

    *status = HAUL_PENDING;
    CHECK_OK(haul->cue_open(agent, &params, &cue.handle));
    return cue;
}

uint32_t *cache_pages(struct cache cache, uint64_t request, bool remote)
{
    uint64_t state = 2 * request + remote + 1;

    return t_shuffled(cache.pages, &state);
}

static struct haul_pages side_of(struct cache cache, uint64_t address, uint64_t request,
                                 bool remote)
{
    uint64_t *bases = t_alloc(cache.layers * sizeof(*bases));

    for (size_t i = 0; i < cache.layers; i++)
        bases[i] = address + i * cache.pages * cache.page_bytes;
    return (struct haul_pages){bases, cache_pages(cache, request, remote), cache.used};
}

haul_xfer_t cache_prepare(struct cache cache, haul_peer_t peer, uint32_t op, uint64_t local,
                          uint64_t remote, uint64_t request)
{
    struct haul_xfer_params params = {sizeof(params),
                                      .op = op,
                                      .layer_count = cache.layers,
                                      .block_length = cache.page_bytes,
                                      .local = side_of(cache, local, request, false),
                                      .remote = side_of(cache, remote, request, true)};
    haul_xfer_t xfer;

    CHECK_OK(haul->xfer_prepare(peer, &params, &xfer));
    return xfer;
}

void cache_check(struct cache cache, const struct t_buf *buf, bool remote, size_t layer,
                 uint64_t request, uint64_t seed)
{
    const uint32_t *ours = cache_pages(cache, request, remote);
    const uint32_t *theirs = cache_pages(cache, request, !remote);
    const size_t first = layer * cache.pages;

    t_context("request %" PRIu64 ", layer %zu", request, layer);
    for (size_t i = 0; i < cache.used; i++)
        CHECK_BYTES(buf, (first + ours[i]) * cache.page_bytes, cache.page_bytes, seed,
                    (first + theirs[i]) * cache.page_bytes);
}

static void unload(void *unused)
{
    CU(cuModuleUnload, module);
}

/* The file lies beside the program. */
void kernels_load(void)
{
    static const char *const names[] = KERNEL_NAMES;
    char program[PATH_MAX] = "", path[PATH_MAX + 16];
    CUfunction function;

    if (g_simulated())
        t_skip("the simulated driver runs no kernel of a program's");
    CHECK(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
    snprintf(path, sizeof(path), "%.*s/kernels.fatbin", (int)(strrchr(program, '/') - program),
             program);
    CU(cuModuleLoad, &module, path);
    t_defer(unload, NULL);
    for (size_t i = 0; i < T_COUNT(names); i++)
        CU(cuModuleGetFunction, &function, module, names[i]);
}

void kernel_launch(const char *name, unsigned blocks, unsigned threads, CUstream stream,
                   const struct job *job)
{
    void *arguments[] = {(void *)job};
    CUfunction function;

    CU(cuModuleGetFunction, &function, module, name);
    CU(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, NULL);
}

struct outcome *outcome_new(void)
{
    return t_at(g_pinned(sizeof(struct outcome), 0), 0);
}

void graph_begin(CUstream stream)
{
    CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void destroy_graph(void *graph)
{
    CU(cuGraphExecDestroy, graph);
}

CUgraphExec graph_end(CUstream stream)
{
    CUgraphExec runnable;
    CUgraph graph;

    CU(cuStreamEndCapture, stream, &graph);
    CU(cuGraphInstantiateWithFlags, &runnable, graph, 0);
    CU(cuGraphDestroy, graph);
    return t_defer(destroy_graph, runnable);
}
