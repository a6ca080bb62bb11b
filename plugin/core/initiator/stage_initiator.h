/* The initiator's end of staging. channel/stage.h describes the protocol. */
#ifndef HW_INITIATOR_STAGE_INITIATOR_H
#define HW_INITIATOR_STAGE_INITIATOR_H

#include "plugin/core/channel/channel.h"
#include "plugin/core/channel/stage_io.h"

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
 * Returns the stage of that chain which is to get the next batch of a part of `bytes`, or NULL if
 * all are full. The caller holds the session's lock.
 */
struct hw_stage *hw_stage_pick(struct hw_stage *first, uint64_t bytes, enum hw_room room);

/* Takes a batch, as a direct lane's post() does. The caller holds the session's lock. */
void hw_stage_post(struct hw_stage *stage, struct hw_inflight *inflight);

/*
 * Notes that the target has carried out that finish, so its transfer is good even if no answer
 * comes. The caller holds the session's lock.
 */
void hw_stage_note_landed(struct hw_stage *stage, uint32_t serial);

/*
 * Makes the initiator's stage for one pipe, in the chain that starts at `first`. Returns NULL
 * without memory.
 */
struct hw_stage *hw_stage_initiator_new(const struct hw_lane *lane, struct hw_stage *first);

#endif
