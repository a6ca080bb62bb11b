/* What a transfer moves, as engines see it, and the cursor that walks it. */
#ifndef HW_PLAN_H
#define HW_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#include "plugin/base/copy_strided.h"
#include "plugin/engine/rows.h"

/*
 * Where a region of either side lies. It never changes, and outlives every batch and key that names
 * it.
 */
struct hw_extent {
    uint64_t id; /* unique in its agent, never 0, and larger for a later registration */
    uint64_t address;
    uint64_t length;
    uint32_t memory; /* enum haul_memory */
    uint32_t flags;  /* HAUL_REGION_* */
    int32_t device;  /* the GPU's ordinal in the owner's process, or -1 */
};

/* A segment: one block, or several that are adjacent on both sides. */
struct hw_seg {
    uint64_t local;
    uint64_t remote;
    uint64_t length;       /* never 0 */
    uint32_t local_index;  /* into hw_plan.local and hw_batch.mems */
    uint32_t remote_index; /* into hw_plan.remote and hw_batch.keys */
};

/*
 * The segments of a transfer, checked against their regions. All local regions share one memory
 * type and device, and so do all remote ones.
 *
 * For a list, `segs` has one entry for each segment. For a paged plan it has one for each layer,
 * with the layer's base addresses and the block length. If there are `rows`, the block length is
 * the sum of a block's rows, and each row is a segment.
 */
struct hw_plan {
    struct hw_seg *segs;
    uint64_t seg_count;
    const uint32_t *local_pages; /* NULL for a list */
    const uint32_t *remote_pages;
    uint64_t page_count;
    uint64_t local_stride;
    uint64_t remote_stride;
    bool mergeable;    /* paged, and some neighbouring pages are adjacent on both sides */
    bool pages_pinned; /* a GPU can read both arrays of page numbers, which are adjacent */
    uint64_t segments; /* how many a cursor yields */
    uint64_t bytes;
    const struct hw_extent **local;
    const struct hw_extent **remote;
    uint32_t local_count;
    uint32_t remote_count;
    const struct hw_rows *rows; /* NULL if each block is contiguous on both sides */
    /*
     * Set with `rows`, for staging. Each describes one side's rows as the local side of a copy to a
     * packed buffer. Rows that are adjacent on that side are merged, so there may be no dimension
     * left.
     */
    const struct hw_rows *local_rows;
    const struct hw_rows *remote_rows;
};

/* A range of a plan. It is a value: copy it to walk the same range again. */
struct hw_cursor {
    const struct hw_plan *plan;
    uint64_t seg;
    uint64_t page;
    uint64_t offset; /* bytes of the current block that are behind the cursor */
    uint64_t left;   /* bytes ahead of it */
};

/* Returns a cursor over the whole plan. */
static inline struct hw_cursor hw_cursor_start(const struct hw_plan *plan)
{
    return (struct hw_cursor){.plan = plan, .left = plan->bytes};
}

/* Returns how many blocks a range of a paged plan touches. */
static inline uint64_t hw_cursor_blocks(const struct hw_cursor *at)
{
    return (at->offset + at->left - 1) / at->plan->segs[0].length + 1;
}

/* Returns how many layers a range of a paged plan touches. */
static inline uint64_t hw_cursor_layers(const struct hw_cursor *at)
{
    return (at->page + hw_cursor_blocks(at) - 1) / at->plan->page_count + 1;
}

/* Returns true if a range of a paged plan begins and ends at the boundary of a layer. */
static inline bool hw_cursor_has_whole_layers(const struct hw_cursor *at)
{
    return !at->page && !at->offset &&
           at->left % (at->plan->page_count * at->plan->segs[0].length) == 0;
}

/* Returns how many rows a range touches. `rows` is one of the plan's three. */
static inline uint64_t hw_cursor_rows(const struct hw_cursor *at, const struct hw_rows *rows)
{
    return (at->offset % rows->length + at->left - 1) / rows->length + 1;
}

/* Evenly spaced rows: `count` segments of one length, each a step behind the one before. */
struct hw_row_run {
    struct hw_seg first;
    uint64_t count;
    uint64_t local_step;
    uint64_t remote_step;
};

/*
 * Returns the next run of whole rows along the last dimension, of at most `max_bytes` and
 * `max_rows` (both > 0), and advances the cursor. If no whole row fits, the run is part of one.
 * `rows` is one of the plan's three, and the cursor must not be at its end.
 */
static inline struct hw_row_run hw_cursor_next_rows(struct hw_cursor *at,
                                                    const struct hw_rows *rows, uint64_t max_bytes,
                                                    uint64_t max_rows)
{
    const struct hw_plan *plan = at->plan;
    struct hw_row_run run = {plan->segs[at->seg], 1, 0, 0};
    const uint64_t block = run.first.length;
    const uint64_t want = max_bytes < at->left ? max_bytes : at->left;
    const uint64_t skip = at->offset % rows->length;
    uint64_t row = at->offset / rows->length;

    run.first.local += plan->local_pages[at->page] * plan->local_stride + skip;
    run.first.remote += plan->remote_pages[at->page] * plan->remote_stride + skip;
    run.first.length = want < rows->length - skip ? want : rows->length - skip;
    for (uint32_t d = rows->dim_count; d--;) {
        const struct haul_dim *dim = &rows->dims[d];
        uint64_t index = d ? row % dim->count : row;

        row = d ? row / dim->count : 0;
        run.first.local += index * dim->local_stride;
        run.first.remote += index * dim->remote_stride;
        if (d == rows->dim_count - 1 && run.first.length == rows->length) {
            run.count = dim->count - index < max_rows ? dim->count - index : max_rows;
            run.local_step = dim->local_stride;
            run.remote_step = dim->remote_stride;
        }
    }
    if (run.count * run.first.length > want)
        run.count = want / run.first.length;
    at->left -= run.count * run.first.length;
    at->offset += run.count * run.first.length;
    if (at->offset == block) {
        at->offset = 0;
        if (++at->page == plan->page_count) {
            at->page = 0;
            at->seg++;
        }
    }
    return run;
}

/* Returns the strided copy that moves a run to the remote side, or from it. */
static inline struct hw_strided hw_row_run_copy(struct hw_row_run run, bool to_remote)
{
    const struct hw_seg *seg = &run.first;

    if (to_remote)
        return (struct hw_strided){
            {seg->remote, seg->local, seg->length}, run.count, run.remote_step, run.local_step};
    return (struct hw_strided){
        {seg->local, seg->remote, seg->length}, run.count, run.local_step, run.remote_step};
}

/*
 * Returns how many pages of `length` bytes from the cursor on are adjacent on both sides. It stops
 * counting once they hold `want` bytes.
 */
static inline uint64_t hw_cursor_run(const struct hw_cursor *at, uint64_t length, uint64_t want)
{
    const uint32_t *local = at->plan->local_pages + at->page;
    const uint32_t *remote = at->plan->remote_pages + at->page;
    uint64_t most = at->plan->page_count - at->page;
    uint64_t run = 1;

    while (run < most && run * length - at->offset < want && local[run] == local[0] + run &&
           remote[run] == remote[0] + run)
        run++;
    return run;
}

/*
 * Stores the next segment, cut to at most `max` (> 0) bytes, and advances the cursor. Returns false
 * at the end of the range.
 */
static inline bool hw_cursor_next(struct hw_cursor *at, uint64_t max, struct hw_seg *out)
{
    const struct hw_plan *plan = at->plan;

    if (!at->left)
        return false;
    if (__builtin_expect(plan->rows != NULL, 0)) {
        *out = hw_cursor_next_rows(at, plan->rows, max, 1).first;
        return true;
    }

    struct hw_seg seg = plan->segs[at->seg];
    uint64_t want = max < at->left ? max : at->left;
    uint64_t block = seg.length;
    uint64_t run = 1;

    if (plan->local_pages) {
        seg.local += plan->local_pages[at->page] * plan->local_stride;
        seg.remote += plan->remote_pages[at->page] * plan->remote_stride;
        if (plan->mergeable)
            run = hw_cursor_run(at, block, want);
    }
    seg.local += at->offset;
    seg.remote += at->offset;
    seg.length = run * block - at->offset;
    if (seg.length > want) {
        at->offset = block - (seg.length - want);
        at->page += run - 1;
        seg.length = want;
    } else {
        at->offset = 0;
        at->page += run;
        if (at->page >= plan->page_count) {
            at->page = 0;
            at->seg++;
        }
    }
    at->left -= seg.length;
    *out = seg;
    return true;
}

#endif
