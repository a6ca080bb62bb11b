/* Writes the kernel's description of a paged copy. */
#include "plugin/gpu/copy/pages.h"

#include <string.h>

#include "plugin/gpu/copy/launch.h"

bool hw_gpu_pages_suit(const struct hw_cursor *at, uint64_t segments)
{
    return at->plan->local_pages && segments > HW_GPU_FEW &&
           (at->plan->segs[0].length >= 512 || segments > hw_cursor_blocks(at) / 8);
}

uint64_t hw_gpu_pages_size(const struct hw_cursor *at)
{
    return hw_cursor_layers(at) * sizeof(struct hw_gpu_entry) +
           at->plan->page_count * 2 * sizeof(uint32_t);
}

static void write_pages(uint32_t *out, const uint32_t *pages, uint32_t count)
{
    if (pages)
        memcpy(out, pages, count * sizeof(*out));
    for (uint32_t i = 0; !pages && i < count; i++)
        out[i] = i;
}

void hw_gpu_pages_describe(struct hw_gpu_copy *copy, const struct hw_cursor *at,
                           struct hw_gpu_side to, struct hw_gpu_side from)
{
    copy->pages = (struct hw_gpu_pages){
        .to = to.pages,
        .from = from.pages,
        .to_stride = to.stride,
        .from_stride = from.stride,
        .block_length = at->plan->segs[0].length,
        .begin = at->offset,
        .end = at->offset + at->left,
        .count = (uint32_t)at->plan->page_count,
        .first = (uint32_t)at->page,
    };
    copy->entry_count = (uint32_t)hw_cursor_layers(at);
    copy->block_rows = hw_gpu_rows_in(copy, copy->pages.block_length);
    copy->row_count = copy->block_rows * (uint32_t)hw_cursor_blocks(at);
}

void hw_gpu_pages_fill(struct hw_gpu_copy *copy, struct hw_gpu_entry *entries,
                       const struct hw_cursor *at, struct hw_gpu_side to, struct hw_gpu_side from)
{
    uint64_t layers = hw_cursor_layers(at);
    uint32_t count = (uint32_t)at->plan->page_count;
    uint32_t *pages = (uint32_t *)(entries + layers);

    write_pages(pages, to.pages, count);
    write_pages(pages + count, from.pages, count);
    to.pages = (const uint32_t *)(copy->entries + layers);
    from.pages = to.pages + count;
    hw_gpu_pages_describe(copy, at, to, from);
}

void hw_gpu_pages_cut(struct hw_gpu_copy *copy, const struct hw_cursor *at,
                      const struct hw_rows *rows, bool to_remote)
{
    struct hw_gpu_dims *dims = &copy->dims;

    _Static_assert(HW_GPU_DIMS == HAUL_MAX_DIMS, "the kernel must take every dimension");
    if (!rows)
        return;
    dims->first = (uint32_t)(at->offset / rows->length);
    for (uint32_t i = rows->dim_count; i--;) {
        const struct haul_dim *dim = &rows->dims[i];

        if (dim->count == 1)
            continue;

        uint32_t d = dims->dim_count++;

        dims->counts[d] = (uint32_t)dim->count;
        dims->inverses[d] = UINT64_MAX / dim->count + 1;
        dims->to_strides[d] = to_remote ? dim->remote_stride : dim->local_stride;
        dims->from_strides[d] = to_remote ? dim->local_stride : dim->remote_stride;
    }
    copy->pages.block_length = rows->length;
    copy->pages.begin = at->offset % rows->length;
    copy->pages.end = copy->pages.begin + at->left;
    hw_gpu_copy_fit(copy, rows->length);
    copy->block_rows = hw_gpu_rows_in(copy, rows->length);
    copy->row_count = copy->block_rows * (uint32_t)hw_cursor_rows(at, rows);
}
