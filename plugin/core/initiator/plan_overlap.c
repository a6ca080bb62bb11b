/* Finds blocks that lie under a newer region, and plans a transfer block by block. */
#include "plugin/core/initiator/plan_overlap.h"

#include "plugin/base/error.h"

/* One side of one plan. */
struct view {
    struct hw_region_table *table;
    bool write;
    const struct hw_extent *const *regions;
    uint32_t region_count;
    const uint32_t *pages; /* NULL for a list */
    uint64_t page_count;
    uint64_t stride;
};

static bool is_shadowed(const struct view *view, uint32_t region, uint64_t address, uint64_t length)
{
    return hw_region_table_shadows(view->table, view->regions[region]->id, address, length,
                                   view->write);
}

static bool any_region_is_shadowed(const struct view *view)
{
    for (uint32_t i = 0; i < view->region_count; i++)
        if (is_shadowed(view, i, view->regions[i]->address, view->regions[i]->length))
            return true;
    return false;
}

static bool any_page_is_shadowed(const struct view *view, uint32_t region, uint64_t base,
                                 uint64_t length)
{
    for (uint64_t i = 0; i < view->page_count; i++)
        if (is_shadowed(view, region, base + view->pages[i] * view->stride, length))
            return true;
    return false;
}

/* It narrows down from regions to segments or layers, and from a layer to its pages. */
static bool side_is_shadowed(const struct hw_plan *plan, int side, const struct view *view)
{
    uint64_t low = view->pages ? UINT32_MAX : 0;
    uint64_t high = 0;

    if (!hw_region_table_has_overlaps(view->table) || !any_region_is_shadowed(view))
        return false;
    for (uint64_t i = 0; view->pages && i < view->page_count; i++) {
        low = hw_min(low, view->pages[i]);
        high = hw_max(high, view->pages[i]);
    }
    for (const struct hw_seg *seg = plan->segs; seg < plan->segs + plan->seg_count; seg++) {
        uint32_t region = side == LOCAL ? seg->local_index : seg->remote_index;
        uint64_t base = side == LOCAL ? seg->local : seg->remote;
        uint64_t span = seg->length;

        if (plan->rows)
            hw_rows_span(plan->rows, side == REMOTE, &span);
        if (is_shadowed(view, region, base + low * view->stride,
                        (high - low) * view->stride + span) &&
            (!view->pages || any_page_is_shadowed(view, region, base, span)))
            return true;
    }
    return false;
}

bool hw_plan_is_shadowed(const struct hw_xfer *xfer)
{
    struct hw_region_table *ours = &xfer->session->agent->regions;
    struct hw_region_table *theirs = &hw_initiator_of(xfer->session)->regions;

    if (!hw_region_table_has_overlaps(ours) && !hw_region_table_has_overlaps(theirs))
        return false;
    for (unsigned i = 0; i < xfer->part_count; i++) {
        const struct hw_plan *plan = &xfer->parts[i].plan;
        struct view local = {ours,
                             !xfer->write,
                             plan->local,
                             plan->local_count,
                             plan->local_pages,
                             plan->page_count,
                             plan->local_stride};
        struct view remote = {theirs,
                              xfer->write,
                              plan->remote,
                              plan->remote_count,
                              plan->remote_pages,
                              plan->page_count,
                              plan->remote_stride};

        if (side_is_shadowed(plan, LOCAL, &local) || side_is_shadowed(plan, REMOTE, &remote))
            return true;
    }
    return false;
}

static bool continues(const struct hw_seg *last, const struct hw_seg *seg)
{
    return last->local_index == seg->local_index && last->remote_index == seg->remote_index &&
           last->local + last->length == seg->local && last->remote + last->length == seg->remote;
}

static void append(struct builder *builder, const struct haul_block *block)
{
    struct hw_plan *plan = &builder->part_builder->plan;
    struct hw_seg seg = {block->local, block->remote, block->length, builder->positions[LOCAL],
                         builder->positions[REMOTE]};

    if (plan->seg_count && continues(&plan->segs[plan->seg_count - 1], &seg))
        plan->segs[plan->seg_count - 1].length += seg.length;
    else
        plan->segs[plan->seg_count++] = seg;
    plan->segments = plan->seg_count;
    plan->bytes += seg.length;
}

static int add_block(struct builder *builder, uint64_t position, const struct haul_block *block)
{
    /* Or the builder would keep the last block's regions. */
    builder->extents[LOCAL] = builder->extents[REMOTE] = NULL;

    int status =
        hw_plan_select_regions(builder, position, (uint64_t[]){block->local, block->remote},
                               (uint64_t[]){block->length, block->length});

    if (!status)
        append(builder, block);
    return status;
}

static int add_each_row(struct builder *builder)
{
    const struct hw_xfer *xfer = builder->xfer;
    uint64_t position = 0;
    int status = HAUL_OK;

    for (unsigned i = 0; i < xfer->part_count; i++) {
        const struct hw_plan *plan = &xfer->parts[i].plan;

        builder->count += plan->rows ? plan->segments : plan->seg_count * plan->page_count;
    }
    if (builder->count > HAUL_MAX_BLOCKS)
        return hw_fail(
            HAUL_ELIMIT,
            "a newer region lies over some of its rows, so each is a block, and they are "
            "past the limit of %u",
            HAUL_MAX_BLOCKS);
    for (unsigned i = 0; !status && i < xfer->part_count; i++) {
        struct hw_plan plan = xfer->parts[i].plan;
        struct hw_cursor at = hw_cursor_start(&plan);
        struct hw_seg seg;

        plan.mergeable = false;
        while (!status && hw_cursor_next(&at, UINT64_MAX, &seg))
            status = add_block(builder, position++,
                               &(struct haul_block){seg.local, seg.remote, seg.length});
    }
    return status;
}

int hw_plan_add_each(struct builder *builder, const struct haul_xfer_params *params)
{
    int status = HAUL_OK;

    builder->unit = "block";
    builder->count = params->block_count;
    if (!params->block_count)
        return add_each_row(builder);
    for (uint64_t i = 0; !status && i < params->block_count; i++)
        if (params->blocks[i].length)
            status = add_block(builder, i, &params->blocks[i]);
    return status;
}
