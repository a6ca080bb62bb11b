/*
 * A transfer that was posted with a cue goes through its phases several times, each time for a
 * range of the layers that the stream has released.
 */
#ifndef HW_INITIATOR_LAYERS_H
#define HW_INITIATOR_LAYERS_H

#include "plugin/core/initiator/xfer.h"
#include "plugin/core/state/cue.h"

/* Returns HAUL_EINVAL unless the transfer can be cut into that many layers. It needs no lock. */
int hw_layers_check(const struct hw_xfer *xfer, uint32_t layers);

/*
 * Returns whether the stream has released another layer, or the round has failed. The caller holds
 * the session's lock.
 */
bool hw_layers_are_due(const struct hw_xfer *xfer);

/*
 * Chooses the next layer range, unless the last has to be repeated. The caller holds the session's
 * lock. Returns HAUL_PENDING if no layer is released, or the round's error.
 */
int hw_layers_take(struct hw_xfer *xfer);

/*
 * Returns a cursor over the part's share of the current layer range. The caller holds the session's
 * lock.
 */
struct hw_cursor hw_layers_cursor(const struct hw_part *part);

/*
 * Tells the stream that the current layer range is placed, and has the transfer go on to the next.
 * The caller holds the session's lock.
 */
void hw_layers_placed(struct hw_xfer *xfer);

/* Returns whether more layer ranges follow the current one. The caller holds the session's lock. */
static inline bool hw_layers_remain(const struct hw_xfer *xfer)
{
    return xfer->post.round && xfer->layer_range_end < xfer->post.round->cue->layers;
}

#endif
