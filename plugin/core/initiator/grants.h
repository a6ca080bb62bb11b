/*
 * The peer's leases, as the initiator sees them. The target checks each staged request itself, but
 * sees nothing of a direct batch. So before the first of those under a lease, the initiator asks
 * for a grant, which lasts until the target revokes it. Everything here needs the session's lock.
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

/* HAUL_OK once a routed transfer may start. After HAUL_PENDING, route it again. */
int hw_grant_get(struct hw_xfer *xfer);
/* Handles HW_FRAME_GRANT, the target's answer. */
void hw_grant_on_frame(struct hw_session *session, struct hw_reader *in);
/* Aborts the users of the lease's grant, and hides it from later posts. NULL if none was given. */
struct hw_grant *hw_grant_revoke(struct hw_session *session, uint64_t lease);

static inline void hw_grant_leave(struct hw_xfer *xfer)
{
    if (xfer->grant)
        LIST_REMOVE(xfer, grant_entry);
    xfer->grant = NULL;
}

#endif
