/*
 * Revocation as the initiator sees it. It aborts the transfers that name the region or the lease,
 * waits until they have ended, closes a region's keys and acknowledges. Until then the revocation
 * is draining. target/revoke.h has the other end.
 */
#ifndef HW_INITIATOR_DRAIN_H
#define HW_INITIATOR_DRAIN_H

#include "plugin/core/initiator/xfer.h"

/*
 * Handles HW_FRAME_REVOKE: aborts the transfers and team accesses that use the region or the lease.
 * The caller holds the session's lock.
 */
void hw_drain_on_revoke(struct hw_session *session, struct hw_reader *in);

/*
 * Closes the keys of the revocations that no transfer holds up any more, in order, and acknowledges
 * them. The caller holds the session's lock. Returns true if there was one.
 */
bool hw_drain_step(struct hw_session *session);

/*
 * Fails with HAUL_EREVOKED if a newly posted transfer names a region that is draining. The caller
 * holds the session's lock.
 */
int hw_drain_check(const struct hw_xfer *xfer);

#endif
