/* Chooses and times the baseline: memcpy(), one contiguous GPU copy, or plain TCP. */
#include "bench/tool/baseline.h"

#include <string.h>

static void memcpy_round(const struct baseline *baseline)
{
    const struct end *end = baseline->work->end;
    bool write = end_is_source(end);
    const struct layout from = write ? end->layout : baseline->work->remote;
    const struct layout to = write ? baseline->work->remote : end->layout;
    const char *source = write ? end->pool.base : baseline->far.base;
    char *destination = write ? baseline->far.base : end->pool.base;

    for (uint64_t layer = 0; layer < from.layers; layer++)
        for (uint64_t page = 0; page < from.pages; page++)
            memcpy(destination + block_offset(&to, layer, page),
                   source + block_offset(&from, layer, page), from.bytes);
}

static void gpu_round(const struct baseline *baseline)
{
    int gpu = on_gpu(baseline->near.memory) ? baseline->near.gpu : baseline->far.gpu;

    if (end_is_source(baseline->work->end))
        cuda_copy(gpu, baseline->far.base, baseline->near.base, baseline->far.size);
    else
        cuda_copy(gpu, baseline->near.base, baseline->far.base, baseline->far.size);
}

/* Adds each round's time to `seconds`, unless that is NULL. */
static void run_rounds(const struct baseline *baseline, uint64_t count, struct samples *seconds)
{
    if (baseline->kind == BASELINE_TCP)
        give_order(baseline->work->end, ORDER_TCP, count);
    while (count--) {
        double start = now();

        if (baseline->kind == BASELINE_TCP)
            tcp_baseline_round(baseline->work->end);
        else if (baseline->kind == BASELINE_GPU)
            gpu_round(baseline);
        else
            memcpy_round(baseline);
        if (seconds)
            samples_add(seconds, now() - start);
    }
}

/* Host memory is pinned, as the fastest copy needs. */
static struct pool open_contiguous(enum memory memory, int gpu, struct shape shape)
{
    return pool_open(on_gpu(memory) ? MEMORY_CUDA : MEMORY_PINNED, gpu, shape.blocks * shape.bytes);
}

void baseline_open(struct baseline *baseline, const struct work *work, const char *path)
{
    *baseline = (struct baseline){.work = work};
    if (flags.no_baseline)
        return;
    if (strncmp(path, "local/", 6) != 0) {
        baseline->kind = BASELINE_TCP;
        tcp_baseline_ready(work->end);
    } else if (on_gpu(flags.memory) || on_gpu(flags.peer_memory)) {
        baseline->kind = BASELINE_GPU;
        baseline->near = open_contiguous(flags.memory, flags.gpu, work->end->job.shape);
        baseline->far = open_contiguous(flags.peer_memory, flags.peer_gpu, work->end->job.shape);
    } else {
        baseline->kind = BASELINE_MEMCPY;
        baseline->far = pool_open(flags.peer_memory, flags.peer_gpu, layout_size(&work->remote));
        content_fill(&baseline->far, &work->remote,
                     end_is_source(work->end) ? CONTENT_BLANK : CONTENT_FIRST);
    }
    run_rounds(baseline, 1, NULL);
}

void baseline_lap(struct baseline *baseline, double share)
{
    struct pace pace = {.share = share};

    for (uint64_t count; baseline->kind != BASELINE_NONE && (count = pace_next(&pace));)
        run_rounds(baseline, count, &baseline->seconds);
}

double baseline_close(struct baseline *baseline)
{
    pool_close(&baseline->far);
    pool_close(&baseline->near);
    return take_median(&baseline->seconds);
}

const char *baseline_name(const struct baseline *baseline)
{
    static const char *const names[] = {NULL, "memcpy", "tcp", "gpu-copy"};

    return names[baseline->kind];
}
