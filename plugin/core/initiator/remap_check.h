/*
 * The owner of movable memory (see state/region.h) may have replaced it a moment ago, so that a key
 * still reaches the old memory. A transfer that uses such a key therefore asks the target while its
 * data moves. The target revokes what has changed before it answers, so the answer carries no
 * result.
 */
#ifndef HW_INITIATOR_REMAP_CHECK_H
#define HW_INITIATOR_REMAP_CHECK_H

#include "plugin/core/initiator/xfer.h"

/*
 * Sends HW_FRAME_CHECK for each part of a routed transfer that uses a movable key. The caller holds
 * the session's lock. Returns HAUL_OK or an error.
 */
int hw_remap_check_send(struct hw_xfer *xfer);

/*
 * Handles HW_FRAME_CHECKED: lets the transfers that waited for this answer go on. The caller holds
 * the session's lock.
 */
void hw_remap_check_on_answer(struct hw_session *session, struct hw_reader *in);

/*
 * Returns whether the transfer still waits for an answer. Until then it may send no signal or
 * notification, and may not succeed. The caller holds the session's lock.
 */
static inline bool hw_remap_check_is_pending(const struct hw_xfer *xfer)
{
    return xfer->check > hw_initiator_of(xfer->session)->checks_answered;
}

#endif
