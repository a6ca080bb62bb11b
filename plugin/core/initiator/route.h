/* Finds a lane for each part of a transfer. */
#ifndef HW_INITIATOR_ROUTE_H
#define HW_INITIATOR_ROUTE_H

#include "plugin/core/initiator/xfer.h"

/*
 * Gives each part a lane, with its keys and registrations. A part keeps its route for later posts.
 * The caller holds the session's lock. Returns HAUL_PENDING while a connection or a key is on its
 * way, or if slow set-up is needed without `may_wait`. An error says why each path was refused.
 */
int hw_route(struct hw_xfer *xfer, bool may_wait);

/*
 * Fails the transfers that were moving on a channel that has closed, and has the others find a new
 * route. The caller holds the session's lock.
 */
void hw_route_on_channel_closed(struct hw_channel *channel);

#endif
