/* The target's end of staging. channel/stage.h describes the protocol. */
#ifndef HW_TARGET_STAGE_TARGET_H
#define HW_TARGET_STAGE_TARGET_H

#include "plugin/core/channel/stage_io.h"

/*
 * Fails the requests that have lost their access. The caller holds the session's lock. Returns
 * false while the GPU still runs one.
 */
bool hw_stage_drop_revoked(struct hw_stage *stage);

/*
 * Stores the serials of the last finishes that were carried out, and returns how many. The caller
 * holds the session's lock.
 */
size_t hw_stage_list_finishes(const struct hw_stage *stage, uint32_t serials[HW_STAGE_MAX_SERIALS]);

/* Makes the target's stage for one pipe. Returns NULL without memory. */
struct hw_stage *hw_stage_target_new(void);
/*
 * If the initiator's deadline has passed, stops the pipes from receiving straight into regions.
 * Call it before the engines' steps, with the session's lock, while hw_target.has_zcopy is set.
 */
void hw_stage_pause_overdue(struct hw_session *session);

#endif
