/*
 * A stay is a team's right to touch some regions of this agent's and of one peer's, for as long as
 * the team lives. Kernels do so with no call of the host, so what stops a transfer evicts a stay:
 * its door (see plugin/gpu/gpu.h) is shut, and it counts as under way until the last kernel has
 * left. One that has the peer's memory mapped is inside the session's gate all that time, and holds
 * its channel and so its keys. Everything here needs the session's lock.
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
    atomic_bool listed; /* from its beginning until it has left */
    bool watched;       /* the peer's silence counts */
    struct nt_host_guard *host_guard;
    struct hw_channel *channel;
    atomic_int status; /* why it was evicted; `reason` does not change after that */
    char reason[HW_REASON_SIZE];
};

/* The first four fields are set. It fails if the peer is lost. */
int hw_team_access_begin(struct hw_team_access *access);
/*
 * Tells how kernels on that GPU reach the remote region of a routed part. HAUL_ENOPATH if they do
 * not; HAUL_PENDING while a revocation is on its way here.
 */
int hw_team_access_map(struct hw_team_access *access, const struct hw_part *part, int device,
                       struct hw_mapping *mapping);

/* These evict with `status` and hw_error(). A stay keeps its first status. */
void hw_team_access_revoke(struct hw_team_access *access, int status);
/* Those that name a region of that side, or with HW_ALL_REGIONS all. True if any has yet to leave.
 */
bool hw_team_access_revoke_region(struct hw_session *session, int side, uint64_t id, int status);
/* Those that hold a channel which closes. True if any has yet to leave. */
bool hw_team_access_revoke_channel(struct hw_channel *channel);

/* Whether one that names this region of the peer's has yet to leave. */
bool hw_team_access_uses_region(const struct hw_session *session, uint64_t id);
/* Lets the evicted ones leave. True if one did. */
bool hw_team_access_progress(struct hw_session *session);
bool hw_team_access_any_draining(const struct hw_session *session);
bool hw_team_access_any_watched(const struct hw_session *session);

#endif
