/* Feeds the lanes with the batches of routed parts. */
#ifndef HW_INITIATOR_LANE_QUEUE_H
#define HW_INITIATOR_LANE_QUEUE_H

#include "plugin/core/initiator/xfer.h"

/*
 * Gives the channel's lanes as many batches as they take. The caller holds the session's lock.
 * Returns true if it gave any.
 */
bool hw_lane_queues_progress(struct hw_channel *channel);

/*
 * Queues a routed part for its lane, behind the others of its priority. The caller holds the
 * session's lock.
 */
void hw_lane_queue_add(struct hw_part *part);

#endif
