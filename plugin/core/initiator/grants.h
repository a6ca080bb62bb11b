/*
 * The peer's leases, as the initiator sees them. The target checks each staged request itself, but
 * sees nothing of a direct batch. So before the first direct batch under a lease, the initiator
 * asks for a grant: the target's permission, which lasts until the target revokes it.
 */
#ifndef HW_INITIATOR_GRANTS_H
#define HW_INITIATOR_GRANTS_H

#include "plugin/core/initiator/xfer.h"

struct hw_grant {
    /* Its node's `major` is the lease's id. `minor` is 0 until it is revoked, and then drains. */
    struct hw_draining draining;
    bool given;                 /* the target has answered */
    LIST_HEAD(, hw_xfer) users; /* the active transfers that wait for it or rely on it */
};

/*
 * Asks for the grant that a routed transfer needs, if it needs one. The caller holds the session's
 * lock. Returns HAUL_OK once the transfer may start. After HAUL_PENDING, route it again.
 */
int hw_grant_get(struct hw_xfer *xfer);

/*
 * Handles HW_FRAME_GRANT: lets the transfers that waited go on, or fails them. The caller holds the
 * session's lock.
 */
void hw_grant_on_frame(struct hw_session *session, struct hw_reader *in);

/*
 * Aborts the users of the lease's grant, and hides it from later posts. The caller holds the
 * session's lock. Returns the grant, or NULL if none was given.
 */
struct hw_grant *hw_grant_revoke(struct hw_session *session, uint64_t lease);

/*
 * Takes the transfer off the users of its grant, if it has one. The caller holds the session's
 * lock.
 */
static inline void hw_grant_leave(struct hw_xfer *xfer)
{
    if (xfer->grant)
        LIST_REMOVE(xfer, grant_entry);
    xfer->grant = NULL;
}

#endif
