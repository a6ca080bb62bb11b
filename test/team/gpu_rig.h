/* What the cases and the benchmark that need a GPU share. All of it needs g_enter(). */
#ifndef T_TEAM_GPU_RIG_H
#define T_TEAM_GPU_RIG_H

#include "test/gpu/helpers.h"
#include "test/team/kernels.h"
#include "test/team/rig.h"

struct cue {
    haul_cue_t handle;
    volatile int32_t *status;
};

/* Its status is pinned. A timeout of 0 is the agent's. */
struct cue cue_open(haul_agent_t agent, uint32_t layers, int64_t timeout_us);

/* A cache of layers x pages x bytes. A request moves `used` pages of each layer. */
struct cache {
    size_t layers, pages, page_bytes, used;
};

/* Returns the size of the whole cache. */
static inline size_t cache_bytes(struct cache cache)
{
    return cache.layers * cache.pages * cache.page_bytes;
}

/* The pages that a request has on one side. They last for the case. */
uint32_t *cache_pages(struct cache cache, uint64_t request, bool remote);
/* Prepares a paged transfer of that request's pages, between two caches. */
haul_xfer_t cache_prepare(struct cache cache, haul_peer_t peer, uint32_t op, uint64_t local,
                          uint64_t remote, uint64_t request);
/* Checks that a layer holds the request's pages of the other side, which was filled from `seed`. */
void cache_check(struct cache cache, const struct t_buf *buf, bool remote, size_t layer,
                 uint64_t request, uint64_t seed);

/* Loads kernels.cu, which waits for the GPU. It skips the case on the simulated driver. */
void kernels_load(void);
/* Launches the kernel of that name, with `job` as its argument. */
void kernel_launch(const char *name, unsigned blocks, unsigned threads, CUstream stream,
                   const struct job *job);
/* Zeroed and pinned. */
struct outcome *outcome_new(void);

/* Starts to capture the stream's work into a graph. */
void graph_begin(CUstream stream);
/* It lasts for the case. */
CUgraphExec graph_end(CUstream stream);

#endif
