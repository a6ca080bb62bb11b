#include "tools/bench/limit.h"

#include <string.h>

static void memcpy_round(const struct limit *limit)
{
    const struct end *end = limit->work->end;
    bool write = end_is_source(end);
    const struct layout from = write ? end->layout : limit->work->remote;
    const struct layout to = write ? limit->work->remote : end->layout;
    const char *source = write ? end->pool.base : limit->far.base;
    char *destination = write ? limit->far.base : end->pool.base;

    for (uint64_t layer = 0; layer < from.layers; layer++)
        for (uint64_t page = 0; page < from.pages; page++)
            memcpy(destination + block_offset(&to, layer, page),
                   source + block_offset(&from, layer, page), from.bytes);
}

static void gpu_round(const struct limit *limit)
{
    int gpu = on_gpu(limit->near.memory) ? limit->near.gpu : limit->far.gpu;

    if (end_is_source(limit->work->end))
        cuda_copy(gpu, limit->far.base, limit->near.base, limit->far.size);
    else
        cuda_copy(gpu, limit->near.base, limit->far.base, limit->far.size);
}

/* `seconds` may be NULL. */
static void run_rounds(const struct limit *limit, uint64_t count, struct samples *seconds)
{
    if (limit->kind == LIMIT_TCP)
        give_order(limit->work->end, ORDER_TCP, count);
    while (count--) {
        double start = now();

        if (limit->kind == LIMIT_TCP)
            tcp_limit_round(limit->work->end);
        else if (limit->kind == LIMIT_GPU)
            gpu_round(limit);
        else
            memcpy_round(limit);
        if (seconds)
            samples_add(seconds, now() - start);
    }
}

/* Host memory is pinned, as the fastest copy needs. */
static struct pool open_contiguous(enum memory memory, int gpu, struct shape shape)
{
    return pool_open(on_gpu(memory) ? MEMORY_CUDA : MEMORY_PINNED, gpu, shape.blocks * shape.bytes);
}

void limit_open(struct limit *limit, const struct work *work, const char *path)
{
    *limit = (struct limit){.work = work};
    if (flags.no_limit)
        return;
    if (strncmp(path, "local/", 6) != 0) {
        limit->kind = LIMIT_TCP;
        tcp_limit_ready(work->end);
    } else if (on_gpu(flags.memory) || on_gpu(flags.peer_memory)) {
        limit->kind = LIMIT_GPU;
        limit->near = open_contiguous(flags.memory, flags.gpu, work->end->job.shape);
        limit->far = open_contiguous(flags.peer_memory, flags.peer_gpu, work->end->job.shape);
    } else {
        limit->kind = LIMIT_MEMCPY;
        limit->far = pool_open(flags.peer_memory, flags.peer_gpu, layout_size(&work->remote));
        content_fill(&limit->far, &work->remote,
                     end_is_source(work->end) ? CONTENT_BLANK : CONTENT_FIRST);
    }
    run_rounds(limit, 1, NULL);
}

void limit_lap(struct limit *limit, double share)
{
    struct pace pace = {.share = share};

    for (uint64_t count; limit->kind != LIMIT_NONE && (count = pace_next(&pace));)
        run_rounds(limit, count, &limit->seconds);
}

double limit_close(struct limit *limit)
{
    pool_close(&limit->far);
    pool_close(&limit->near);
    return take_median(&limit->seconds);
}

const char *limit_name(const struct limit *limit)
{
    static const char *const names[] = {NULL, "memcpy", "tcp", "gpu-copy"};

    return names[limit->kind];
}
