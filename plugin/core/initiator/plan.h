/* Turns a transfer's description into checked plans. */
#ifndef HW_INITIATOR_PLAN_H
#define HW_INITIATOR_PLAN_H

#include "plugin/core/initiator/xfer.h"

/*
 * Checks the transfer's description, and fills in its parts and size. It takes only the region
 * tables' locks. Call hw_plan_free() afterwards, also after a failure. Returns HAUL_OK or an error.
 */
int hw_plan_build(struct hw_xfer *xfer, const struct haul_xfer_params *params);

/* Frees the transfer's parts, and drops their references to regions. They must have no route. */
void hw_plan_free(struct hw_xfer *xfer);

#endif
