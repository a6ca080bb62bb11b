/*
 * Revocation as the initiator sees it. It aborts the transfers that name the region or the lease,
 * waits until they have ended, closes a region's keys and acknowledges. Until then the revocation
 * is draining. Everything here needs the session's lock.
 */
#ifndef HW_INITIATOR_DRAIN_H
#define HW_INITIATOR_DRAIN_H

#include "plugin/core/initiator/xfer.h"

/* Handles HW_FRAME_REVOKE: stops the transfers that use the region or the lease. */
void hw_drain_on_revoke(struct hw_session *session, struct hw_reader *in);
/* Finishes, in order, the revocations that no transfer holds up any more. True if there was one. */
bool hw_drain_step(struct hw_session *session);
/* Fails with HAUL_EREVOKED if a newly posted transfer names a region that is draining. */
int hw_drain_check(const struct hw_xfer *xfer);

#endif
