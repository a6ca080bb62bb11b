/* The initiator's end of staging. channel/stage.h describes the protocol. */
#ifndef HW_INITIATOR_STAGE_INITIATOR_H
#define HW_INITIATOR_STAGE_INITIATOR_H

#include "plugin/core/channel/channel.h"
#include "plugin/core/channel/stage_io.h"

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
