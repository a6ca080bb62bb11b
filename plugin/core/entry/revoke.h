/* Takes access away from peers, and waits until none of theirs can land. */
#ifndef HW_ENTRY_REVOKE_H
#define HW_ENTRY_REVOKE_H

#include "plugin/core/state/region.h"

/* These take each session's lock. The first two say HAUL_EBUSY after the option busy_timeout. */

int hw_revoke_peer(struct hw_agent *agent, uint64_t peer_id);
int hw_restore_peer(struct hw_agent *agent, uint64_t peer_id);
/* HAUL_EBUSY if the lease has not ended within the timeout. An event then tells when it has. */
int hw_revoke_lease(struct hw_agent *agent, uint64_t id, int64_t timeout_ns);
/* Replaces the agent's secrets, and disconnects all peers that hold older ones. May be busy. */
int hw_revoke_blobs(struct hw_agent *agent);

#endif
