/*
 * With --swap, a block is rows of tokens x heads at the initiator, and of heads x tokens at the
 * target. Contents are defined in the target's order.
 */
#ifndef BENCH_SWAP_H
#define BENCH_SWAP_H

#include "bench/tool/end.h"

/* Moves the paged fields of `params` into a group with the two dimensions. */
void swap_describe(struct haul_xfer_params *params, struct haul_group *group);
/* Reorders the initiator's blocks: a source's into its own order, a destination's into the
 * target's. */
void swap_in_place(const struct end *end);

#endif
