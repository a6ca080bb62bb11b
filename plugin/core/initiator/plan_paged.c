/*
 * Plans a paged transfer: one check and one entry for each layer, however many pages and rows it
 * has. The paged fields of haul_xfer_params are one group without inner dimensions.
 */
#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/initiator/page_numbers.h"
#include "plugin/core/initiator/plan_builder.h"
#include "plugin/core/initiator/plan_rows.h"
#include "plugin/gpu/gpu.h"

/* From this many pages on, a post would notice the time that it takes to copy their numbers. */
#define PINNED_PAGES 32768

/* The span of a layer that one side's pages cover. */
struct cover {
    uint64_t offset;
    uint64_t length;
    uint32_t highest;
};

/* A group while it is planned. */
struct layout {
    const struct haul_group *group;
    struct hw_paging *paging;
    uint64_t block_bytes; /* in all rows of a block */
    struct cover covers[2];
    struct hw_page_stats stats;
};

/* False if the pages wrap around. */
static bool find_cover(uint32_t low, uint32_t high, uint64_t stride, uint64_t span,
                       struct cover *cover)
{
    uint64_t end;

    *cover = (struct cover){low * stride, 0, high};
    if (__builtin_mul_overflow(high, stride, &end) || __builtin_add_overflow(end, span, &end))
        return false;
    cover->length = end - cover->offset;
    return true;
}

static uint64_t position_of(const struct layout *layout, int side)
{
    const uint32_t *pages = layout->paging->pages + side * layout->group->local.page_count;
    uint64_t i = 0;

    while (pages[i] != layout->covers[side].highest)
        i++;
    return i;
}

static uint64_t stride_of(const struct haul_group *group, int side)
{
    uint64_t stride = side == LOCAL ? group->local.stride : group->remote.stride;

    return stride ? stride : group->block_length;
}

static int find_covers(struct layout *layout)
{
    const struct hw_page_stats *stats = &layout->stats;

    for (int side = LOCAL; side <= REMOTE; side++) {
        const char *name = side ? "remote" : "local";
        uint64_t span;

        if (!hw_rows_span(&layout->paging->rows, side == REMOTE, &span))
            return hw_fail(HAUL_ERANGE, "the %s strides of its dimensions wrap around", name);
        if (!find_cover(stats->lowest[side], stats->highest[side], stride_of(layout->group, side),
                        span, &layout->covers[side]))
            return hw_fail(HAUL_ERANGE,
                           "page %" PRIu64 ": its %s index times the stride wraps around",
                           position_of(layout, side), name);
    }
    return HAUL_OK;
}

static int add_layer(struct builder *builder, const struct layout *layout, uint64_t layer)
{
    const struct haul_group *group = layout->group;
    const struct cover *covers = layout->covers;
    const uint64_t bases[2] = {group->local.bases[layer], group->remote.bases[layer]};

    if (covers[LOCAL].offset > UINT64_MAX - bases[LOCAL] ||
        covers[REMOTE].offset > UINT64_MAX - bases[REMOTE])
        return hw_fail(HAUL_ERANGE, "layer %" PRIu64 ": its pages wrap around", layer);

    int status = hw_plan_select_regions(
        builder, layer,
        (uint64_t[]){bases[LOCAL] + covers[LOCAL].offset, bases[REMOTE] + covers[REMOTE].offset},
        (uint64_t[]){covers[LOCAL].length, covers[REMOTE].length});

    if (status == HAUL_ERANGE)
        return hw_fail(status,
                       "%s; the highest index is %u locally (page %" PRIu64
                       " of the list) and %u remotely (page %" PRIu64 ")",
                       hw_error(), covers[LOCAL].highest, position_of(layout, LOCAL),
                       covers[REMOTE].highest, position_of(layout, REMOTE));
    if (status)
        return status;

    struct hw_plan *plan = &builder->part_builder->plan;

    plan->segs[plan->seg_count++] =
        (struct hw_seg){bases[LOCAL], bases[REMOTE], layout->block_bytes, builder->positions[LOCAL],
                        builder->positions[REMOTE]};
    return HAUL_OK;
}

static void finish_plan(struct hw_plan *plan, const struct layout *layout)
{
    const struct hw_paging *paging = layout->paging;
    uint64_t count = layout->group->local.page_count;
    uint64_t length = layout->block_bytes;

    plan->local_pages = paging->pages;
    plan->remote_pages = paging->pages + count;
    plan->pages_pinned = paging->pinned;
    plan->page_count = count;
    plan->local_stride = stride_of(layout->group, LOCAL);
    plan->remote_stride = stride_of(layout->group, REMOTE);
    plan->bytes = plan->seg_count * count * length;
    if (paging->rows.dim_count) {
        plan->rows = &paging->rows;
        plan->local_rows = &paging->side_rows[LOCAL];
        plan->remote_rows = &paging->side_rows[REMOTE];
        plan->segments = plan->bytes / paging->rows.length;
    } else {
        plan->mergeable =
            layout->stats.joins && plan->local_stride == length && plan->remote_stride == length;
        plan->segments = plan->seg_count * (plan->mergeable ? count - layout->stats.joins : count);
    }
}

/* Returns the GPU that holds the group's first local layer, or -1. */
static int gpu_of(const struct hw_xfer *xfer, const struct haul_group *group)
{
    struct hw_region_ref *ref =
        hw_region_table_by_range(&xfer->session->agent->regions, group->local.bases[0], 1, false);
    int device = ref ? ref->extent.device : -1;

    hw_region_ref_put(ref);
    return device;
}

/* A long list for a GPU goes straight to pinned memory, where a kernel reads it. */
static struct hw_paging *new_paging(const struct hw_xfer *xfer, const struct haul_group *group)
{
    uint64_t size = 2 * group->local.page_count * sizeof(uint32_t);
    int device = group->local.page_count < PINNED_PAGES ? -1 : gpu_of(xfer, group);
    struct hw_gpu_buffer *pinned = NULL;
    uint32_t *pages = device < 0 ? NULL : hw_gpu_pinned_get(device, size, &pinned);
    struct hw_paging *paging = malloc(sizeof(*paging) + (pages ? 0 : size));

    if (!paging) {
        hw_gpu_pinned_put(pinned);
        return NULL;
    }
    paging->pages = pages ? pages : (uint32_t *)(paging + 1);
    paging->pinned = pinned;
    return paging;
}

/* Gives the transfer its own copy of the group's dimensions and page numbers. */
static int copy_paging(struct hw_xfer *xfer, struct layout *layout, bool pages_on_host)
{
    const struct haul_group *group = layout->group;
    struct hw_paging *paging = new_paging(xfer, group);

    if (!paging)
        return hw_no_memory("a transfer's pages");
    paging->next = xfer->pagings;
    xfer->pagings = layout->paging = paging;
    paging->rows = hw_rows_of_group(group, xfer->write);
    for (int side = LOCAL; side <= REMOTE && paging->rows.dim_count; side++)
        paging->side_rows[side] = hw_rows_of_side(&paging->rows, side == REMOTE);
    return hw_take_pages(&xfer->session->agent->page_threads, paging->pages,
                         (const uint32_t *[]){group->local.pages, group->remote.pages},
                         group->local.page_count, pages_on_host, &layout->stats);
}

static int check_counts(const struct haul_group *group)
{
    const struct haul_pages *local = &group->local;

    if (local->page_count != group->remote.page_count)
        return hw_fail(HAUL_EINVAL,
                       "unequal lengths: %" PRIu64 " local pages and %" PRIu64 " remote ones",
                       local->page_count, group->remote.page_count);
    if (group->layer_count > HAUL_MAX_BLOCKS || local->page_count > HAUL_MAX_BLOCKS ||
        group->layer_count * local->page_count > HAUL_MAX_BLOCKS)
        return hw_fail(HAUL_ELIMIT,
                       "%" PRIu64 " layers of %" PRIu64 " pages are past the limit of %u blocks",
                       group->layer_count, local->page_count, HAUL_MAX_BLOCKS);
    if (group->dim_count > HAUL_MAX_DIMS)
        return hw_fail(HAUL_ELIMIT, "%" PRIu64 " inner dimensions are past the limit of %u",
                       group->dim_count, HAUL_MAX_DIMS);
    if (local->page_count && (!group->layer_count || !group->block_length))
        return hw_fail(HAUL_EINVAL, "pages are given, but %s is 0",
                       group->layer_count ? "block_length" : "layer_count");
    return HAUL_OK;
}

static int count_block_bytes(const struct haul_group *group, uint64_t *bytes)
{
    struct hw_rows rows = {group->block_length, (uint32_t)group->dim_count};

    *bytes = group->block_length;
    for (uint32_t d = 0; d < rows.dim_count; d++) {
        rows.dims[d] = group->dims[d];
        if (!rows.dims[d].count)
            return hw_fail(HAUL_EINVAL, "pages are given, but the count of dimension %u is 0", d);
    }
    if (rows.dim_count && !(*bytes = hw_rows_bytes(&rows)))
        return hw_fail(HAUL_ELIMIT, "one page has more than 2^31 rows or 2^40 bytes");
    return HAUL_OK;
}

/* With `pages_on_host`, both arrays of page numbers must be there, in host memory. */
static int add_group(struct builder *builder, const struct haul_group *group, bool pages_on_host)
{
    struct hw_xfer *xfer = builder->xfer;
    struct layout layout = {group};
    uint64_t bytes;
    int status = check_counts(group);
    bool has_local = group->local.bases && (group->local.pages || !pages_on_host);

    if (status || !group->local.page_count)
        return status;
    if (!has_local || !group->remote.bases || (!group->remote.pages && pages_on_host))
        return hw_fail(HAUL_EINVAL, "the %s bases or pages are NULL",
                       has_local ? "remote" : "local");
    status = count_block_bytes(group, &layout.block_bytes);
    if (status)
        return status;
    if (__builtin_mul_overflow(group->local.page_count * group->layer_count, layout.block_bytes,
                               &bytes) ||
        __builtin_add_overflow(xfer->bytes, bytes, &xfer->bytes))
        return hw_fail(HAUL_ERANGE, "layer 0: block_length wraps around");
    status = copy_paging(xfer, &layout, pages_on_host);
    if (!status)
        status = find_covers(&layout);

    /* A plan has one set of pages and rows, so a group shares no part with an earlier one. */
    builder->unit = "layer";
    builder->has_layers = true;
    builder->count = group->layer_count;
    builder->first_part_builder = builder->part_builders.count;
    builder->extents[LOCAL] = builder->extents[REMOTE] = NULL;
    for (uint64_t layer = 0; layer < group->layer_count && !status; layer++)
        status = add_layer(builder, &layout, layer);
    for (size_t i = builder->first_part_builder; !status && i < builder->part_builders.count; i++)
        finish_plan(&((struct part_builder *)builder->part_builders.items)[i].plan, &layout);
    return status;
}

int hw_plan_add_paged(struct builder *builder, const struct haul_xfer_params *params)
{
    struct haul_group group = {params->layer_count, params->block_length, params->local,
                               params->remote};

    if (params->blocks || params->block_count)
        return hw_fail(HAUL_EINVAL, "give either blocks or the paged fields, not both");
    return add_group(builder, &group, true);
}

int hw_plan_add_groups(struct builder *builder, const struct haul_xfer_params *params)
{
    if (params->blocks || params->block_count || hw_plan_is_paged(params))
        return hw_fail(HAUL_EINVAL, "groups are given beside blocks or the paged fields");
    if (!params->groups)
        return hw_fail(HAUL_EINVAL, "group_count is given, but groups is NULL");
    if (params->group_count > HAUL_MAX_GROUPS)
        return hw_fail(HAUL_ELIMIT, "%" PRIu64 " groups are past the limit of %u",
                       params->group_count, HAUL_MAX_GROUPS);
    for (uint64_t i = 0; i < params->group_count; i++) {
        int status = add_group(builder, &params->groups[i], false);

        if (status)
            return hw_fail(status, "group %" PRIu64 ": %s", i, hw_error());
        for (int side = LOCAL; side <= REMOTE && builder->ids[side]; side++)
            builder->ids[side] += params->groups[i].layer_count;
    }
    return HAUL_OK;
}
