/*
 * A key to movable memory (see state/region.h) may have gone stale a moment ago. So a transfer
 * that uses one asks the target while its data moves. The target revokes what has changed and then
 * answers, so the answer says nothing itself. Everything here needs the session's lock.
 */
#ifndef HW_INITIATOR_REMAP_CHECK_H
#define HW_INITIATOR_REMAP_CHECK_H

#include "plugin/core/initiator/xfer.h"

/* Asks for a transfer that has its routes, if it must. */
int hw_remap_check_send(struct hw_xfer *xfer);
void hw_remap_check_on_answer(struct hw_session *session, struct hw_reader *in);

/* While this holds, the transfer may send no signal or notification, and may not succeed. */
static inline bool hw_remap_check_is_pending(const struct hw_xfer *xfer)
{
    return xfer->check > hw_initiator_of(xfer->session)->checks_answered;
}

#endif
