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
 * Finds the direct lane from GPU `device` to the GPU memory of a peer on this host, without a
 * transfer, and connects its engine unless that has failed after the time `since`. The caller holds
 * the session's lock. Returns HAUL_PENDING while it connects, and an error if there is no such
 * lane.
 */
int hw_route_between_gpus(struct hw_session *session, int device, int64_t since,
                          struct hw_lane_queue **lane_queue);

/*
 * Fails the transfers that were moving on a channel that has closed, and has the others find a new
 * route. The caller holds the session's lock.
 */
void hw_route_on_channel_closed(struct hw_channel *channel);

#endif
