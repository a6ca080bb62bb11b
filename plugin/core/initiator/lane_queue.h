/* Feeds the lanes with the batches of routed parts. Everything here needs the session's lock. */
#ifndef HW_INITIATOR_LANE_QUEUE_H
#define HW_INITIATOR_LANE_QUEUE_H

#include "plugin/core/initiator/xfer.h"

/* Gives the channel's lanes as many batches as they take. True if it gave any. */
bool hw_lane_queues_progress(struct hw_channel *channel);
/* Queues a routed part on its lane queue. */
void hw_lane_queue_add(struct hw_part *part);

#endif
