/*
 * Orders a copy's blocks for the GPU's TLB. The driver maps shared host memory, and some
 * allocations of a peer's GPU, with small pages, of which the TLB covers only some tens of MiB.
 * Blocks scattered over more than that move up to ten times slower, unless neighbours are copied
 * together.
 */
#ifndef HW_GPU_SORT_H
#define HW_GPU_SORT_H

#include "plugin/engine/plan.h"

/*
 * Points the cursor at a new plan with the same blocks, grouped by their remote addresses. Returns
 * that plan, for the caller to free(). Returns NULL, and leaves the cursor as it was, if sorting
 * would not help or there is no memory.
 */
struct hw_plan *hw_gpu_sort(struct hw_cursor *at, uint64_t segments);

#endif
