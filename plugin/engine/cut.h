/* Cuts a range of a plan into shorter ones, much faster than a cursor would walk it. */
#ifndef HW_CUT_H
#define HW_CUT_H

#include "plugin/base/util.h"
#include "plugin/engine/plan.h"

/*
 * Advances a cursor that is at the start of a block over whole blocks, up to `max_bytes` and
 * `max_blocks`. Returns how many blocks it passed.
 */
static inline uint64_t hw_cursor_skip_blocks(struct hw_cursor *at, uint64_t max_bytes,
                                             uint64_t max_blocks)
{
    const struct hw_plan *plan = at->plan;
    const struct hw_seg *segs = plan->segs + at->seg;
    uint64_t count = 0;
    uint64_t bytes = 0;

    if (plan->local_pages) {
        count = hw_min(max_blocks, max_bytes / segs->length);
        bytes = count * segs->length;
        at->seg += (at->page + count) / plan->page_count;
        at->page = (at->page + count) % plan->page_count;
    } else {
        max_blocks = hw_min(max_blocks, plan->seg_count - at->seg);
        while (count < max_blocks && segs[count].length <= max_bytes - bytes)
            bytes += segs[count++].length;
        at->seg += count;
    }
    at->left -= bytes;
    return count;
}

/* Does hw_cursor_cut() for a plan with rows. All rows have one length, so it needs no walk. */
static inline struct hw_cursor hw_cursor_cut_rows(struct hw_cursor *at, uint64_t max_bytes,
                                                  uint64_t max_rows, uint64_t *rows)
{
    const struct hw_plan *plan = at->plan;
    const uint64_t length = plan->rows->length;
    const uint64_t block = plan->segs[0].length;
    struct hw_cursor front = *at;

    front.left = hw_min(max_bytes, at->left);
    *rows = hw_cursor_rows(&front, plan->rows);
    if (*rows > max_rows) {
        *rows = max_rows;
        front.left = max_rows * length - at->offset % length;
    }

    uint64_t page = at->page + (at->offset + front.left) / block;

    at->seg += page / plan->page_count;
    at->page = page % plan->page_count;
    at->offset = (at->offset + front.left) % block;
    at->left -= front.left;
    return front;
}

/*
 * Returns the longest range at the front of `*at` that has at most `max_bytes` and `max_segments`,
 * and advances `*at` past it. Stores its number of segments in `*segments`.
 */
static inline struct hw_cursor hw_cursor_cut(struct hw_cursor *at, uint64_t max_bytes,
                                             uint64_t max_segments, uint64_t *segments)
{
    struct hw_cursor front = *at;
    struct hw_cursor rest = *at;
    uint64_t end = rest.left - hw_min(max_bytes, rest.left);
    uint64_t count = 0;
    struct hw_seg seg;

    if (at->plan->rows)
        return hw_cursor_cut_rows(at, max_bytes, max_segments, segments);
    while (count < max_segments && rest.left > end) {
        if (!rest.offset && !rest.plan->mergeable)
            count += hw_cursor_skip_blocks(&rest, rest.left - end, max_segments - count);
        if (count < max_segments && rest.left > end)
            count += hw_cursor_next(&rest, rest.left - end, &seg);
    }
    front.left -= rest.left;
    *at = rest;
    *segments = count;
    return front;
}

#endif
