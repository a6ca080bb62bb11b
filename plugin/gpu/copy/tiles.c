/* Finds the paged copies that can go by tiles, and packs short ones into a kernel's arguments. */
#include "plugin/gpu/copy/tiles.h"

#include "plugin/gpu/gpu.h"

#define MAX_GRID_HEIGHT 65535

_Static_assert(HW_GPU_JOB_BYTES / HW_GPU_VECTOR <= INT32_MAX, "vectors are counted in 32 bits");

static uint64_t remote_base(const struct hw_gpu_job *job, const struct hw_seg *layer)
{
    return layer->remote + job->shifts[layer->remote_index];
}

struct hw_gpu_tiles hw_gpu_tiles_of(const struct hw_gpu_job *job)
{
    const struct hw_plan *plan = job->cursor.plan;
    const struct hw_seg *layers = &plan->segs[job->cursor.seg];
    uint64_t count = hw_cursor_layers(&job->cursor);
    uint64_t vectors = layers->length / HW_GPU_VECTOR;
    uint64_t bits = layers->length | plan->local_stride | plan->remote_stride;
    bool write = job->batch->write;

    /* Their grid has no bound, so only a copy without a budget can use them. 1 has no inverse. */
    if (job->config.blocks < HW_SM_AUTO || job->config.direction != HW_GPU_WITHIN || plan->rows ||
        vectors < 2 || count > MAX_GRID_HEIGHT || !hw_cursor_has_whole_layers(&job->cursor))
        return (struct hw_gpu_tiles){0};
    for (uint64_t i = 0; i < count; i++)
        bits |= layers[i].local | remote_base(job, &layers[i]);
    if (bits % HW_GPU_VECTOR)
        return (struct hw_gpu_tiles){0};
    return (struct hw_gpu_tiles){
        .to_stride = write ? plan->remote_stride : plan->local_stride,
        .from_stride = write ? plan->local_stride : plan->remote_stride,
        .inverse = UINT64_MAX / vectors + 1,
        .page_vectors = (uint32_t)vectors,
        .layer_vectors = (uint32_t)(vectors * plan->page_count),
    };
}

/* False if a number needs more than 16 bits. */
static bool pack_narrow(uint32_t *out, const uint32_t *to, const uint32_t *from, uint64_t count)
{
    uint32_t bits = 0;

    for (uint64_t i = 0; i < count; i++) {
        out[i] = to[i] | from[i] << 16;
        bits |= to[i] | from[i];
    }
    return bits <= UINT16_MAX;
}

bool hw_gpu_tiles_pack(const struct hw_gpu_job *job, const struct hw_gpu_tiles *tiles,
                       struct hw_gpu_short_tiles *args)
{
    const struct hw_plan *plan = job->cursor.plan;
    const struct hw_seg *layers = &plan->segs[job->cursor.seg];
    bool write = job->batch->write;
    const uint32_t *to = write ? plan->remote_pages : plan->local_pages;
    const uint32_t *from = write ? plan->local_pages : plan->remote_pages;
    uint64_t count = hw_cursor_layers(&job->cursor);

    if (4 * count + plan->page_count > HW_COUNT(args->pages))
        return false;

    uint32_t *pages = &args->pages[4 * count];

    args->narrow = pack_narrow(pages, to, from, plan->page_count);
    if (!args->narrow && 4 * count + 2 * plan->page_count > HW_COUNT(args->pages))
        return false;
    for (uint64_t i = 0; !args->narrow && i < plan->page_count; i++) {
        pages[2 * i] = to[i];
        pages[2 * i + 1] = from[i];
    }
    for (uint64_t i = 0; i < count; i++) {
        args->bases[2 * i + write] = layers[i].local;
        args->bases[2 * i + !write] = remote_base(job, &layers[i]);
    }
    args->tiles = *tiles;
    args->layers = (uint32_t)count;
    return true;
}
