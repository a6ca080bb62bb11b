/*
 * A transfer that was posted with a cue goes through its phases several times, each time for some
 * layers that the stream has released: a stretch. Everything but the check needs the session's
 * lock.
 */
#ifndef HW_INITIATOR_LAYERS_H
#define HW_INITIATOR_LAYERS_H

#include "plugin/core/initiator/xfer.h"
#include "plugin/core/state/cue.h"

/* Fails unless the transfer can be cut into that many layers. */
int hw_layers_check(const struct hw_xfer *xfer, uint32_t layers);
/* Whether hw_layers_take() has more to say than HAUL_PENDING. */
bool hw_layers_are_due(const struct hw_xfer *xfer);
/* Chooses the next stretch, unless one has to be repeated. HAUL_PENDING if no layer is released. */
int hw_layers_take(struct hw_xfer *xfer);
/* The part's share of the stretch. */
struct hw_cursor hw_layers_cursor(const struct hw_part *part);
/* The stretch is placed, and is not the last. */
void hw_layers_placed(struct hw_xfer *xfer);

/* Whether more stretches follow the current one. */
static inline bool hw_layers_remain(const struct hw_xfer *xfer)
{
    return xfer->post.round && xfer->layer_range_end < xfer->post.round->cue->layers;
}

#endif
