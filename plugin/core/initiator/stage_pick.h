/* How much a staged lane has in flight, and on which of its pipes. */
#ifndef HW_INITIATOR_STAGE_PICK_H
#define HW_INITIATOR_STAGE_PICK_H

#include "plugin/core/channel/channel.h"
#include "plugin/core/channel/stage_io.h"
#include "plugin/core/initiator/pipe_count.h"

/*
 * Stores the size of the largest batch of that plan that one request can carry. The caller holds
 * the session's lock.
 */
void hw_stage_limits(const struct hw_stage *stage, const struct hw_plan *plan, uint64_t *max_bytes,
                     uint64_t *max_segments);
/* How full a stage may be, to take one more batch. */
enum hw_room {
    HW_ROOM_PACED, /* only enough to keep the pipe busy */
    HW_ROOM_USUAL,
    HW_ROOM_SPARE, /* beyond the usual, for a batch that must not wait for room */
};

/*
 * Returns the stage of that chain which is to get the next batch of that part, or NULL if
 * all are full. The caller holds the session's lock.
 */
struct hw_stage *hw_stage_pick(struct hw_stage *first, const struct hw_part *part,
                               enum hw_room room);

/*
 * Updates the path's rate and round trip from a batch that the target has carried out. `stage` is
 * the first of its chain. The caller holds the session's lock.
 */
void hw_stage_measure(struct hw_stage *stage, const struct hw_window_stamp *stamp, uint64_t load,
                      uint64_t bytes);

#endif
