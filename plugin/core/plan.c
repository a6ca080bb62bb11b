/* Checks a transfer's blocks, finds their regions, merges neighbours and splits by kind of memory.
 */
#include <inttypes.h>
#include <sys/mman.h>

#include "plugin/base/error.h"
#include "plugin/core/xfer.h"

#define HUGE_PAGE (2 * HW_MIB)
#define LINEAR_SEARCH 16

enum { LOCAL, REMOTE };

/* One side's regions of one part. */
struct side {
    struct hw_array extents;
    struct hw_array index; /* of index_entry, once there are many */
};

struct index_entry {
    uint64_t id;
    uint32_t position;
};

struct draft {
    struct hw_plan plan;
    struct side sides[2];
    uint64_t room;
};

struct builder {
    struct hw_xfer *xfer;
    const char *unit; /* what an error calls an entry */
    uint64_t count;
    struct hw_array drafts;
    /* Where the last entry went. */
    struct draft *draft;
    const struct hw_extent *extents[2];
    uint32_t positions[2];
};

static const struct hw_extent *extent_at(const struct side *side, size_t position)
{
    return ((const struct hw_extent *const *)side->extents.items)[position];
}

static bool index_side(struct side *side)
{
    while (side->index.count < side->extents.count) {
        uint32_t position = (uint32_t)side->index.count;
        uint64_t id = extent_at(side, position)->id;
        size_t at = hw_array_search(&side->index, id, sizeof(struct index_entry));
        struct index_entry *entry = hw_array_insert(&side->index, at, sizeof(*entry));

        if (!entry)
            return false;
        *entry = (struct index_entry){id, position};
    }
    return true;
}

/* The region's position in the side, where it is added and held if it is new. */
static int place(struct side *side, const struct hw_extent *extent, uint32_t *position)
{
    size_t count = side->extents.count;
    size_t at = 0;

    if (count <= LINEAR_SEARCH) {
        while (at < count && extent_at(side, at)->id != extent->id)
            at++;
    } else if (index_side(side)) {
        const struct index_entry *entry =
            hw_array_find(&side->index, extent->id, sizeof(*entry), &at);

        at = entry ? entry->position : count;
    } else {
        return hw_no_memory("a transfer's regions");
    }
    *position = (uint32_t)at;
    if (at < count)
        return HAUL_OK;

    const struct hw_extent **slot = hw_array_insert(&side->extents, at, sizeof(void *));

    if (!slot)
        return hw_no_memory("a transfer's regions");
    *slot = &hw_area_hold(hw_area_of(extent))->extent;
    return HAUL_OK;
}

static bool same_kind(const struct hw_extent *a, const struct hw_extent *b, uint32_t flags)
{
    return a->memory == b->memory && a->device == b->device && !((a->flags ^ b->flags) & flags);
}

/* Faulting a long list in by small pages would cost as much as building it. */
static struct hw_seg *allocate_segs(uint64_t count)
{
    size_t size = count * sizeof(struct hw_seg);
    void *segs = NULL;

    if (size < HUGE_PAGE)
        return malloc(size);
    if (posix_memalign(&segs, HUGE_PAGE, size))
        return NULL;
    madvise(segs, size & ~(HUGE_PAGE - 1), MADV_HUGEPAGE);
    return segs;
}

static int choose_draft(struct builder *builder, const struct hw_extent *const extents[2],
                        uint64_t entry)
{
    struct draft *drafts = builder->drafts.items;

    for (size_t i = 0; i < builder->drafts.count; i++) {
        builder->draft = &drafts[i];
        if (same_kind(extent_at(&drafts[i].sides[LOCAL], 0), extents[LOCAL], 0) &&
            same_kind(extent_at(&drafts[i].sides[REMOTE], 0), extents[REMOTE], HAUL_REGION_SHARED))
            return HAUL_OK;
    }
    builder->draft = hw_array_insert(&builder->drafts, builder->drafts.count, sizeof(*drafts));
    if (!builder->draft)
        return hw_no_memory("a transfer");
    *builder->draft = (struct draft){.room = builder->count - entry};
    builder->draft->plan.segs = allocate_segs(builder->draft->room);
    return builder->draft->plan.segs ? HAUL_OK : hw_no_memory("a transfer's blocks");
}

static int find_region(struct builder *builder, int side, uint64_t entry, uint64_t address,
                       uint64_t length, const struct hw_extent **extent)
{
    struct hw_session *session = builder->xfer->session;
    const struct hw_extent *last = builder->extents[side];
    const char *problem = NULL;
    int status = HAUL_ERANGE;
    struct hw_area *area = NULL;

    if (length > UINT64_MAX - address)
        problem = "wraps around";
    else if (last && hw_within(address, length, last->address, last->length))
        area = hw_area_hold(hw_area_of(last));
    else
        area = hw_table_by_range(side ? &session->initiator.regions : &session->agent->regions,
                                 address, length, side == builder->xfer->write);
    if (!area && !problem)
        problem = side ? "is outside every region loaded for the peer"
                       : "is outside every registered region";
    if (area && area->extent.flags & HAUL_REGION_READ_ONLY && side == builder->xfer->write) {
        problem = "would write to a read-only region";
        status = HAUL_EDENIED;
    }
    *extent = area ? &area->extent : NULL;
    if (problem)
        return hw_fail(status, "%s %" PRIu64 ": the %s range %#" PRIx64 "+%" PRIu64 " %s",
                       builder->unit, entry, side ? "remote" : "local", address, length, problem);
    return HAUL_OK;
}

/* Points the builder at the regions and the draft for these two ranges. */
static int turn_to(struct builder *builder, uint64_t entry, const uint64_t addresses[2],
                   const uint64_t lengths[2])
{
    const struct hw_extent *found[2] = {NULL, NULL};
    int status = HAUL_OK;

    for (int side = LOCAL; side <= REMOTE && !status; side++)
        status = find_region(builder, side, entry, addresses[side], lengths[side], &found[side]);
    if (!status)
        status = choose_draft(builder, found, entry);
    for (int side = LOCAL; side <= REMOTE; side++) {
        if (!status)
            status = place(&builder->draft->sides[side], found[side], &builder->positions[side]);
        if (!status)
            builder->extents[side] =
                extent_at(&builder->draft->sides[side], builder->positions[side]);
        if (found[side])
            hw_area_put(hw_area_of(found[side]));
    }
    return status;
}

/* Takes blocks from `i` on while they stay in the current regions. Returns where it stopped. */
static uint64_t take_run(struct builder *builder, const struct haul_block *blocks, uint64_t i,
                         bool *overflow)
{
    const struct hw_extent local = *builder->extents[LOCAL];
    const struct hw_extent remote = *builder->extents[REMOTE];
    struct hw_plan *plan = &builder->draft->plan;
    struct hw_seg *next = plan->segs + plan->seg_count;
    struct hw_seg seg = {blocks[i].local, blocks[i].remote, 0, builder->positions[LOCAL],
                         builder->positions[REMOTE]};
    const uint64_t count = builder->count;
    uint64_t bytes = 0;
    bool wrapped = false;

    for (; i < count; i++) {
        const struct haul_block block = blocks[i];

        if (!block.length)
            continue;
        if (!hw_within(block.local, block.length, local.address, local.length) ||
            !hw_within(block.remote, block.length, remote.address, remote.length))
            break;
        wrapped |= __builtin_add_overflow(bytes, block.length, &bytes);
        if (block.local != seg.local + seg.length || block.remote != seg.remote + seg.length) {
            *next++ = seg;
            seg.local = block.local;
            seg.remote = block.remote;
            seg.length = 0;
        }
        seg.length += block.length;
    }
    *next++ = seg;
    plan->segments = plan->seg_count = (uint64_t)(next - plan->segs);
    plan->bytes += bytes;
    *overflow =
        wrapped || __builtin_add_overflow(builder->xfer->bytes, bytes, &builder->xfer->bytes);
    return i;
}

static int build_list(struct builder *builder, const struct haul_block *blocks)
{
    for (uint64_t i = 0; i < builder->count;) {
        const struct haul_block *block = &blocks[i];
        bool overflow;

        if (!block->length) {
            i++;
            continue;
        }

        int status = turn_to(builder, i, (uint64_t[]){block->local, block->remote},
                             (uint64_t[]){block->length, block->length});

        if (status)
            return status;
        i = take_run(builder, blocks, i, &overflow);
        if (overflow)
            return hw_fail(HAUL_ELIMIT, "the blocks add up to more than 2^64 bytes");
    }
    return HAUL_OK;
}

/* The stretch of a layer that one side's pages cover. */
struct cover {
    uint64_t offset;
    uint64_t length;
    uint32_t highest;
};

static bool copy_pages(uint32_t *out, const struct haul_pages *side, uint64_t block_length,
                       struct cover *cover)
{
    uint32_t low = UINT32_MAX;
    uint32_t high = 0;
    uint64_t end;

    memcpy(out, side->pages, side->page_count * sizeof(*out));
    for (uint64_t i = 0; i < side->page_count; i++) {
        low = out[i] < low ? out[i] : low;
        high = out[i] > high ? out[i] : high;
    }
    *cover = (struct cover){low * side->stride, 0, high};
    if (__builtin_mul_overflow(high, side->stride, &end) ||
        __builtin_add_overflow(end, block_length, &end))
        return false;
    cover->length = end - cover->offset;
    return true;
}

static uint64_t position_of(const uint32_t *pages, uint32_t page)
{
    uint64_t i = 0;

    while (pages[i] != page)
        i++;
    return i;
}

static uint64_t count_runs(const struct haul_xfer_params *params, const uint32_t *local,
                           const uint32_t *remote)
{
    uint64_t count = params->local.page_count;
    uint64_t runs = count;

    if (params->local.stride == params->block_length &&
        params->remote.stride == params->block_length)
        for (uint64_t i = 1; i < count; i++)
            runs -=
                local[i] == local[i - 1] + UINT64_C(1) && remote[i] == remote[i - 1] + UINT64_C(1);
    return runs;
}

static int add_layer(struct builder *builder, const struct haul_xfer_params *params, uint64_t layer,
                     const struct cover covers[2])
{
    const uint64_t bases[2] = {params->local.bases[layer], params->remote.bases[layer]};
    const uint32_t *pages = builder->xfer->pages;

    if (covers[LOCAL].offset > UINT64_MAX - bases[LOCAL] ||
        covers[REMOTE].offset > UINT64_MAX - bases[REMOTE])
        return hw_fail(HAUL_ERANGE, "layer %" PRIu64 ": its pages wrap around", layer);

    int status = turn_to(
        builder, layer,
        (uint64_t[]){bases[LOCAL] + covers[LOCAL].offset, bases[REMOTE] + covers[REMOTE].offset},
        (uint64_t[]){covers[LOCAL].length, covers[REMOTE].length});

    if (status == HAUL_ERANGE)
        return hw_fail(status,
                       "%s; the highest index is %u locally (page %" PRIu64
                       " of the list) and %u remotely (page %" PRIu64 ")",
                       hw_error(), covers[LOCAL].highest, position_of(pages, covers[LOCAL].highest),
                       covers[REMOTE].highest,
                       position_of(pages + params->local.page_count, covers[REMOTE].highest));
    if (status)
        return status;

    struct hw_plan *plan = &builder->draft->plan;

    plan->segs[plan->seg_count++] =
        (struct hw_seg){bases[LOCAL], bases[REMOTE], params->block_length,
                        builder->positions[LOCAL], builder->positions[REMOTE]};
    return HAUL_OK;
}

static int build_paged(struct builder *builder, const struct haul_xfer_params *params)
{
    struct hw_xfer *xfer = builder->xfer;
    uint64_t count = params->local.page_count;
    struct cover covers[2];
    int status = HAUL_OK;

    if (__builtin_mul_overflow(count * params->layer_count, params->block_length, &xfer->bytes))
        return hw_fail(HAUL_ERANGE, "layer 0: block_length wraps around");
    xfer->pages = malloc(2 * count * sizeof(*xfer->pages));
    if (!xfer->pages)
        return hw_no_memory("a transfer's pages");
    for (int side = LOCAL; side <= REMOTE; side++) {
        uint32_t *pages = xfer->pages + side * count;

        if (!copy_pages(pages, side ? &params->remote : &params->local, params->block_length,
                        &covers[side]))
            return hw_fail(HAUL_ERANGE,
                           "page %" PRIu64 ": its %s index times the stride wraps around",
                           position_of(pages, covers[side].highest), side ? "remote" : "local");
    }
    for (uint64_t layer = 0; layer < params->layer_count && !status; layer++)
        status = add_layer(builder, params, layer, covers);

    uint64_t runs = count_runs(params, xfer->pages, xfer->pages + count);

    for (size_t i = 0; i < builder->drafts.count; i++) {
        struct hw_plan *plan = &((struct draft *)builder->drafts.items)[i].plan;

        plan->local_pages = xfer->pages;
        plan->remote_pages = xfer->pages + count;
        plan->page_count = count;
        plan->local_stride = params->local.stride;
        plan->remote_stride = params->remote.stride;
        plan->mergeable = runs < count;
        plan->segments = plan->seg_count * runs;
        plan->bytes = plan->seg_count * count * params->block_length;
    }
    return status;
}

static int check_paged(const struct haul_xfer_params *params)
{
    const struct haul_pages *local = &params->local;
    const struct haul_pages *remote = &params->remote;

    if (params->blocks || params->block_count)
        return hw_fail(HAUL_EINVAL, "give either blocks or the paged fields, not both");
    if (local->page_count != remote->page_count)
        return hw_fail(HAUL_EINVAL,
                       "unequal lengths: %" PRIu64 " local pages and %" PRIu64 " remote ones",
                       local->page_count, remote->page_count);
    if (params->layer_count > HAUL_MAX_BLOCKS || local->page_count > HAUL_MAX_BLOCKS ||
        params->layer_count * local->page_count > HAUL_MAX_BLOCKS)
        return hw_fail(HAUL_ELIMIT,
                       "%" PRIu64 " layers of %" PRIu64 " pages are past the limit of %u blocks",
                       params->layer_count, local->page_count, HAUL_MAX_BLOCKS);
    if (!local->page_count)
        return HAUL_OK;
    if (!params->layer_count || !params->block_length)
        return hw_fail(HAUL_EINVAL, "pages are given, but %s is 0",
                       params->layer_count ? "block_length" : "layer_count");
    if (!local->bases || !local->pages || !remote->bases || !remote->pages)
        return hw_fail(HAUL_EINVAL, "the %s bases or pages are NULL",
                       local->bases && local->pages ? "remote" : "local");
    return HAUL_OK;
}

static int build(struct builder *builder, const struct haul_xfer_params *params)
{
    if (params->layer_count || params->block_length || params->local.page_count ||
        params->remote.page_count) {
        int status = check_paged(params);

        builder->unit = "layer";
        builder->count = params->layer_count;
        return status || !params->local.page_count ? status : build_paged(builder, params);
    }
    if (params->block_count > HAUL_MAX_BLOCKS)
        return hw_fail(HAUL_ELIMIT, "%" PRIu64 " blocks are past the limit of %u",
                       params->block_count, HAUL_MAX_BLOCKS);
    if (params->block_count && !params->blocks)
        return hw_fail(HAUL_EINVAL, "blocks is NULL, but block_count is %" PRIu64,
                       params->block_count);
    builder->unit = "block";
    builder->count = params->block_count;
    return build_list(builder, params->blocks);
}

static struct hw_plan finish_draft(struct draft *draft)
{
    struct hw_plan plan = draft->plan;

    if (plan.seg_count && plan.seg_count < draft->room / 2) {
        struct hw_seg *shrunk = realloc(plan.segs, plan.seg_count * sizeof(*shrunk));

        plan.segs = shrunk ? shrunk : plan.segs;
    }
    plan.local = draft->sides[LOCAL].extents.items;
    plan.local_count = (uint32_t)draft->sides[LOCAL].extents.count;
    plan.remote = draft->sides[REMOTE].extents.items;
    plan.remote_count = (uint32_t)draft->sides[REMOTE].extents.count;
    hw_array_free(&draft->sides[LOCAL].index);
    hw_array_free(&draft->sides[REMOTE].index);
    return plan;
}

static void free_plan(struct hw_plan *plan)
{
    for (uint32_t i = 0; i < plan->local_count; i++)
        hw_area_put(hw_area_of(plan->local[i]));
    for (uint32_t i = 0; i < plan->remote_count; i++)
        hw_area_put(hw_area_of(plan->remote[i]));
    free((void *)plan->local);
    free((void *)plan->remote);
    free(plan->segs);
}

int hw_plan_build(struct hw_xfer *xfer, const struct haul_xfer_params *params)
{
    struct builder builder = {.xfer = xfer};
    int status = build(&builder, params);
    size_t count = builder.drafts.count;

    if (!status && count && !(xfer->parts = calloc(count, sizeof(*xfer->parts))))
        status = hw_no_memory("a transfer");
    for (size_t i = 0; i < count; i++) {
        struct hw_plan plan = finish_draft(&((struct draft *)builder.drafts.items)[i]);

        if (status)
            free_plan(&plan);
        else
            xfer->parts[xfer->part_count++] = (struct hw_part){.plan = plan, .xfer = xfer};
    }
    hw_array_free(&builder.drafts);
    return status;
}

void hw_plan_free(struct hw_xfer *xfer)
{
    for (unsigned i = 0; i < xfer->part_count; i++) {
        free_plan(&xfer->parts[i].plan);
        free(xfer->parts[i].why);
    }
    free(xfer->parts);
    free(xfer->pages);
}

bool hw_plan_names_remote(const struct hw_plan *plan, uint64_t id)
{
    for (uint32_t i = 0; i < plan->remote_count; i++)
        if (id == HW_ALL_REGIONS || plan->remote[i]->id == id)
            return true;
    return false;
}
