/*
 * Whose turn it is on a lane queue. The highest priority that waits gets the next batch, but a
 * lower one that has been passed for long enough gets one too, so none starves.
 *
 * A batch that a lane has cannot be passed. So background work is paced: the lane gets only enough
 * of it to stay busy. Normal work is paced too while the peer gets urgent posts.
 *
 * Everything here needs the session's lock.
 */
#ifndef HW_INITIATOR_TURN_H
#define HW_INITIATOR_TURN_H

#include "plugin/core/initiator/xfer.h"

struct hw_next_batch {
    struct hw_part *part;
    struct hw_stage *stage; /* the one that takes the batch, if the lane is a pipe */
    uint64_t max_bytes;     /* of the batch */
    uint64_t max_segments;
};

/* False if nothing waits, or the lane has enough. */
bool hw_schedule_next(struct hw_lane_queue *lane_queue, struct hw_next_batch *next);
/* Counts a batch that was cut in its turn, before the lane gets it. */
void hw_schedule_account(struct hw_inflight *inflight);

#endif
