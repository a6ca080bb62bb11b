/* Writes and checks the paged form of a staged request. */
#include "plugin/core/channel/stage_pages.h"

#include "plugin/base/error.h"

/* A plan within these limits gives requests of less than HW_STAGE_MAX_RANGES spans. */
#define MAX_PAGES (1u << 20)
#define MAX_LAYERS (1u << 16)

/*
 * The start of a paged request's spans. With HW_REQUEST_ROWS, a span with the rows' length and the
 * number of dimensions follows, and one with the count and the stride of each. Then come a span for
 * each layer, and the page numbers, padded with zeros to a whole span.
 */
struct head {
    uint64_t stride;
    uint64_t block_length;
    uint64_t offset; /* where the request starts in its first block */
    uint32_t page_count;
    uint32_t first_page;
};

#define HEAD_RANGES (sizeof(struct head) / sizeof(struct hw_span))

static uint64_t ranges_for(uint32_t dims, uint64_t layers, uint64_t pages)
{
    return HEAD_RANGES + (dims ? 1 + dims : 0) + layers +
           hw_round_up(pages * sizeof(uint32_t), sizeof(struct hw_span)) / sizeof(struct hw_span);
}

static uint32_t dims_of(const struct hw_plan *plan)
{
    return plan->rows ? plan->remote_rows->dim_count : 0;
}

/* A request lists only the pages that its batch touches. */
static uint64_t pages_of(const struct hw_cursor *at)
{
    return hw_min(hw_cursor_blocks(at), at->plan->page_count);
}

bool hw_pages_suit(const struct hw_plan *plan)
{
    return plan->local_pages && plan->page_count <= MAX_PAGES && plan->seg_count <= MAX_LAYERS;
}

uint32_t hw_pages_size(const struct hw_batch *batch)
{
    const struct hw_cursor *at = &batch->cursor;

    if (!hw_pages_suit(at->plan))
        return 0;

    uint64_t size = ranges_for(dims_of(at->plan), hw_cursor_layers(at), pages_of(at));

    return size < batch->segments ? (uint32_t)size : 0;
}

uint8_t hw_pages_put(struct hw_span *out, const struct hw_cursor *at)
{
    const struct hw_plan *plan = at->plan;
    const uint32_t dims = dims_of(plan);
    const uint64_t layers = hw_cursor_layers(at);
    const uint64_t pages = pages_of(at);
    /* The pages from the cursor's on come last, behind the ones that the next layer starts with. */
    const uint64_t ahead = hw_min(pages, plan->page_count - at->page);
    struct head head = {plan->remote_stride, plan->segs[0].length, at->offset, (uint32_t)pages,
                        (uint32_t)(pages - ahead)};

    out[ranges_for(dims, layers, pages) - 1] = (struct hw_span){0};
    memcpy(out, &head, sizeof(head));
    out += HEAD_RANGES;
    if (dims)
        *out++ = (struct hw_span){plan->remote_rows->length, dims};
    for (uint32_t d = 0; d < dims; d++) {
        const struct haul_dim *dim = &plan->remote_rows->dims[d];

        *out++ = (struct hw_span){dim->count, dim->local_stride};
    }
    for (const struct hw_seg *seg = plan->segs + at->seg; seg < plan->segs + at->seg + layers;
         seg++)
        *out++ = (struct hw_span){seg->remote, plan->remote[seg->remote_index]->id};
    memcpy(out, plan->remote_pages, head.first_page * sizeof(uint32_t));
    memcpy((uint32_t *)out + head.first_page, plan->remote_pages + at->page,
           ahead * sizeof(uint32_t));
    return HW_REQUEST_PAGED | (dims ? HW_REQUEST_ROWS : 0);
}

static bool find_cover(const struct head *head, const struct hw_rows *rows, const uint32_t *pages,
                       struct hw_span *cover)
{
    uint32_t low = UINT32_MAX;
    uint32_t high = 0;
    uint64_t reach;
    uint64_t end;

    for (uint32_t i = 0; i < head->page_count; i++) {
        low = pages[i] < low ? pages[i] : low;
        high = pages[i] > high ? pages[i] : high;
    }
    if (!hw_rows_span(rows, false, &reach) || __builtin_mul_overflow(high, head->stride, &end) ||
        __builtin_add_overflow(end, reach, &end))
        return false;
    *cover = (struct hw_span){low * head->stride, end - low * head->stride};
    return true;
}

/* Without inner dimensions a block is one row. False if the spans end too soon. */
static bool get_rows(struct hw_rows *rows, const struct hw_request *request,
                     const struct hw_span *in, uint64_t block_length)
{
    *rows = (struct hw_rows){.length = block_length};
    if (!(request->flags & HW_REQUEST_ROWS))
        return true;
    if (request->range_count <= HEAD_RANGES)
        return false;

    struct hw_span shape = in[HEAD_RANGES];

    if (!shape.length || shape.length > HAUL_MAX_DIMS ||
        request->range_count <= HEAD_RANGES + shape.length)
        return false;
    *rows = (struct hw_rows){shape.address, (uint32_t)shape.length};
    for (uint32_t d = 0; d < rows->dim_count; d++)
        rows->dims[d] =
            (struct haul_dim){in[HEAD_RANGES + 1 + d].address, in[HEAD_RANGES + 1 + d].length};
    hw_rows_pack_remote(rows);
    return true;
}

static bool is_sound(const struct head *head, const struct hw_rows *rows, uint64_t bytes)
{
    return head->offset < head->block_length && hw_rows_bytes(rows) == head->block_length &&
           head->first_page < head->page_count && bytes / rows->length <= HW_PAGES_MAX_BLOCKS;
}

int hw_pages_get(struct hw_pages *pages, const struct hw_request *request, const struct hw_span *in)
{
    struct hw_plan *plan = &pages->plan;
    struct hw_rows *rows = &pages->rows;
    struct head head = {0};

    if (request->range_count >= HEAD_RANGES)
        memcpy(&head, in, sizeof(head));
    if (!get_rows(rows, request, in, head.block_length) || !is_sound(&head, rows, request->bytes))
        return hw_fail(HAUL_EINVAL, "a paged request is malformed");

    struct hw_seg block = {.length = head.block_length};

    *plan = (struct hw_plan){.segs = &block, .page_count = head.page_count};
    pages->cursor = (struct hw_cursor){plan, 0, head.first_page, head.offset, request->bytes};
    plan->segments = hw_cursor_rows(&pages->cursor, rows);
    plan->seg_count = hw_cursor_layers(&pages->cursor);
    plan->segs = NULL;
    if (request->range_count < ranges_for(rows->dim_count, plan->seg_count, head.page_count))
        return hw_fail(HAUL_ERANGE, "the pages are shorter than the payload");
    if (!hw_array_reserve(&pages->segs, plan->seg_count, sizeof(struct hw_seg)))
        return hw_no_memory("a staged request");
    pages->layers = in + ranges_for(rows->dim_count, 0, 0);
    plan->segs = pages->segs.items;
    plan->local_pages = plan->remote_pages = (const uint32_t *)(pages->layers + plan->seg_count);
    plan->local_stride = head.stride;
    plan->rows = plan->local_rows = rows->dim_count ? rows : NULL;
    for (uint64_t i = 0; i < plan->seg_count; i++)
        plan->segs[i] = (struct hw_seg){pages->layers[i].address, 0, head.block_length};
    if (!find_cover(&head, rows, plan->local_pages, &pages->cover))
        return hw_fail(HAUL_ERANGE, "a request's pages wrap around");
    return HAUL_OK;
}
