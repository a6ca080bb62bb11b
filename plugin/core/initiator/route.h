/* Finds a lane for each part of a transfer. Everything here needs the session's lock. */
#ifndef HW_INITIATOR_ROUTE_H
#define HW_INITIATOR_ROUTE_H

#include "plugin/core/initiator/xfer.h"

/*
 * HAUL_PENDING while a connection or a key is on its way, or slow set-up is needed without
 * `may_wait`. A part keeps its route for later posts.
 */
int hw_route(struct hw_xfer *xfer, bool may_wait);
/* A channel has closed. Fails the transfers that were moving on it, and has the others reroute. */
void hw_route_on_channel_closed(struct hw_channel *channel);

#endif
