/* Describes a range of a paged plan to the kernel: the layers' bases, then two page arrays. */
#ifndef HW_GPU_PAGES_H
#define HW_GPU_PAGES_H

#include "plugin/engine/plan.h"
#include "plugin/gpu/kernel.h"

/* The source or the destination of a paged copy. */
struct hw_gpu_side {
    const uint32_t *pages; /* NULL for 0, 1, 2 and so on */
    uint64_t stride;
};

/*
 * Returns true if a range of `segments` segments is best described by its pages. It is false for a
 * list, for a few segments, and for tiny pages that merge into long runs.
 */
bool hw_gpu_pages_suit(const struct hw_cursor *at, uint64_t segments);

/* Returns the bytes that the description of a paged range takes. */
uint64_t hw_gpu_pages_size(const struct hw_cursor *at);

/*
 * Fills in `copy` for a paged range, all but its `entries`. Both sides' `pages` are addresses on
 * the GPU.
 */
void hw_gpu_pages_describe(struct hw_gpu_copy *copy, const struct hw_cursor *at,
                           struct hw_gpu_side to, struct hw_gpu_side from);

/*
 * Fills in `copy` for a paged range, and writes the two page arrays behind the layers' `entries`.
 * The caller fills in those entries with the bases, and uploads it all to `copy->entries`.
 */
void hw_gpu_pages_fill(struct hw_gpu_copy *copy, struct hw_gpu_entry *entries,
                       const struct hw_cursor *at, struct hw_gpu_side to, struct hw_gpu_side from);

/*
 * Cuts each block of a paged copy into `rows`, which is one of the plan's three.
 * It does nothing if that is NULL. `to_remote` says that the remote strides are the destination's.
 */
void hw_gpu_pages_cut(struct hw_gpu_copy *copy, const struct hw_cursor *at,
                      const struct hw_rows *rows, bool to_remote);

#endif
