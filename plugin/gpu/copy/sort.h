/*
 * The driver maps shared host memory, and some allocations of a peer's GPU, with small pages, of
 * which the GPU can keep only some tens of MiB at hand. Blocks scattered over more then move up to
 * ten times slower, unless those that lie close together are copied together.
 */
#ifndef HW_GPU_SORT_H
#define HW_GPU_SORT_H

#include "plugin/engine/plan.h"

/*
 * Points the cursor at a new plan with the same blocks, grouped by their remote addresses, and
 * returns that plan for free(). NULL, with the cursor as it was, if it would not help or if there
 * is no memory.
 */
struct hw_plan *hw_gpu_sort(struct hw_cursor *at, uint64_t segments);

#endif
