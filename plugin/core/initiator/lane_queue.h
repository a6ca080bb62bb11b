/* Feeds the lanes with the batches of routed parts. Everything here needs the session's lock. */
#ifndef HW_INITIATOR_LANE_QUEUE_H
#define HW_INITIATOR_LANE_QUEUE_H

#include "plugin/core/initiator/xfer.h"

/* Gives the channel's lanes as many batches as they take. True if it gave any. */
bool hw_tracks_pump(struct hw_channel *channel);
/* Queues a routed part on its track. */
void hw_track_start(struct hw_part *part);

#endif
