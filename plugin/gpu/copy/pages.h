/* Describes a range of a paged plan to the kernel: the layers' bases, then two page arrays. */
#ifndef HW_GPU_PAGES_H
#define HW_GPU_PAGES_H

#include "plugin/engine/plan.h"
#include "plugin/gpu/kernel.h"

struct hw_gpu_side {
    const uint32_t *pages; /* NULL for 0, 1, 2 and so on */
    uint64_t stride;
};

/* False for tiny pages that merge into long runs, which are faster as a list of the runs. */
bool hw_gpu_pages_suit(const struct hw_cursor *at, uint64_t segments);
uint64_t hw_gpu_pages_size(const struct hw_cursor *at);
/*
 * Writes the arrays behind `entries`, which the caller fills with the bases and then uploads to
 * `copy->entries`.
 */
void hw_gpu_pages_fill(struct hw_gpu_copy *copy, struct hw_gpu_entry *entries,
                       const struct hw_cursor *at, struct hw_gpu_side to, struct hw_gpu_side from);
/* Then cuts the blocks into `rows`, which is one of the plan's, or NULL. */
void hw_gpu_pages_cut(struct hw_gpu_copy *copy, const struct hw_cursor *at,
                      const struct hw_rows *rows, bool to_remote);

#endif
