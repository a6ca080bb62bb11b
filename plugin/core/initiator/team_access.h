/*
 * A team access is a team's right to touch some regions of this agent's and of one peer's, for as
 * long as the team lives. Kernels use it with no call of the host, so whatever would abort a
 * transfer revokes the access instead: its device guard (see plugin/gpu/gpu.h) turns new calls
 * back, and the access drains until the last kernel has left.
 *
 * An access that has the peer's memory mapped is inside the session's host guard all that time. It
 * also keeps its channel, and so its keys, from being freed.
 */
#ifndef HW_INITIATOR_TEAM_ACCESS_H
#define HW_INITIATOR_TEAM_ACCESS_H

#include "plugin/core/initiator/xfer.h"

struct hw_team_access {
    struct hw_session *session;
    struct hw_region_set allowed;             /* its regions */
    struct hw_gpu_device_guard *device_guard; /* NULL if it is not for kernels */
    int32_t *report;                          /* where kernels find `status` */

    LIST_ENTRY(hw_team_access) entry;
    atomic_bool listed; /* from its beginning until it has drained */
    bool watched;       /* the team is armed, so the peer's silence counts */
    struct nt_host_guard *host_guard;
    struct hw_channel *channel;
    atomic_int status; /* why it was revoked; `reason` does not change after that */
    char reason[HW_REASON_SIZE];
};

/*
 * Adds an access, whose first four fields are set, to its session. The caller holds the session's
 * lock. Fails if the peer is lost.
 */
int hw_team_access_begin(struct hw_team_access *access);

/*
 * Stores how kernels on that GPU reach the remote region of a routed part, and enters the host
 * guard. The caller holds the session's lock. Returns HAUL_ENOPATH if they cannot reach it, and
 * HAUL_PENDING while a revocation is on its way here.
 */
int hw_team_access_map(struct hw_team_access *access, const struct hw_part *part, int device,
                       struct hw_mapping *mapping);

/*
 * Revokes an access, with `status` and hw_error() as the reason. One that is revoked already keeps
 * its first status. The caller holds the session's lock.
 */
void hw_team_access_revoke(struct hw_team_access *access, int status);

/*
 * Revokes every team access to the region `id` on `side`, or with HW_ALL_REGIONS every one, with
 * `status` and hw_error(). The caller holds the session's lock. Returns true while a kernel may
 * still use one.
 */
bool hw_team_access_revoke_region(struct hw_session *session, int side, uint64_t id, int status);

/*
 * Revokes every team access that has memory mapped through a closing channel. The caller holds the
 * session's lock. Returns true while a kernel may still use one.
 */
bool hw_team_access_revoke_channel(struct hw_channel *channel);

/*
 * Returns whether a revoked access to this region of the peer's has yet to drain. The caller holds
 * the session's lock.
 */
bool hw_team_access_uses_region(const struct hw_session *session, uint64_t id);

/*
 * Removes the revoked accesses that no kernel uses any more. The caller holds the session's lock.
 * Returns true if there was one.
 */
bool hw_team_access_progress(struct hw_session *session);

/* Returns whether any revoked access has yet to drain. The caller holds the session's lock. */
bool hw_team_access_any_draining(const struct hw_session *session);

/*
 * Returns whether an armed team has access, so that the peer must not fall silent. The caller holds
 * the session's lock.
 */
bool hw_team_access_any_watched(const struct hw_session *session);

#endif
