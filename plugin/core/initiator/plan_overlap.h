/*
 * A block belongs to the newest region that holds it and allows the access. The list and the paged
 * form are fast because they keep a region for as long as their blocks fit in it, which is right
 * unless a newer region lies over a block. That is rare, so it is looked for afterwards, and the
 * transfer is then planned again with a search for each block.
 */
#ifndef HW_INITIATOR_PLAN_OVERLAP_H
#define HW_INITIATOR_PLAN_OVERLAP_H

#include "plugin/core/initiator/plan_builder.h"

/*
 * Returns whether a block of the transfer's plans touches a region newer than the one that it is
 * bound to.
 */
bool hw_plan_is_shadowed(const struct hw_xfer *xfer);

/*
 * Plans a transfer again, as a list, with a search for the region of each block or row. The
 * transfer must still have the parts that were built from `params`. Returns HAUL_OK or an error.
 */
int hw_plan_add_each(struct builder *builder, const struct haul_xfer_params *params);

#endif
