/*
 * Orders a copy's blocks for the GPU's TLB. The driver maps shared host memory, and some
 * allocations of a peer's GPU, with small pages, of which the TLB covers only some tens of MiB.
 * Blocks scattered over more than that move up to ten times slower, unless neighbours are copied
 * together.
 */
#ifndef HW_GPU_SORT_H
#define HW_GPU_SORT_H

#include "plugin/base/copy.h"
#include "plugin/engine/plan.h"

/*
 * Points the cursor at a new plan with the same blocks, grouped by their remote addresses. Returns
 * that plan, for the caller to free(). Returns NULL, and leaves the cursor as it was, if sorting
 * would not help, is left to the GPU, or there is no memory.
 */
struct hw_plan *hw_gpu_sort(struct hw_cursor *at, uint64_t segments);

/*
 * Like hw_gpu_sort(), but into full order, for blocks that copy engines will move. Beside a model,
 * whose traffic slows each miss of the TLB, those gain a third from it at 64 KiB.
 */
struct hw_plan *hw_gpu_sort_for_engines(struct hw_cursor *at, uint64_t segments);

/* Sorts pieces by their sources, or else by their destinations. `scratch` has room for as many. */
void hw_gpu_sort_pieces(struct hw_piece *pieces, struct hw_piece *scratch, size_t count,
                        bool by_source);

/* Returns true if a range needs sorting, and hw_gpu_launch_sort() is to do that. */
bool hw_gpu_sorts_itself(const struct hw_cursor *at, uint64_t segments);

#endif
