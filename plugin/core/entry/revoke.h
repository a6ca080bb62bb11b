/*
 * Takes access away from peers, and waits until none of theirs can land. The caller holds no lock
 * for any of this.
 */
#ifndef HW_ENTRY_REVOKE_H
#define HW_ENTRY_REVOKE_H

#include "plugin/core/state/region.h"

/*
 * Does peer_revoke(): revokes one peer's access to all regions, in its future sessions too. Returns
 * HAUL_EBUSY after the option busy_timeout, or if the peer holds stale rkeys.
 */
int hw_revoke_peer(struct hw_agent *agent, uint64_t peer_id);

/* Undoes hw_revoke_peer(), and returns HAUL_OK. The peer's earlier requests stay refused. */
int hw_restore_peer(struct hw_agent *agent, uint64_t peer_id);

/*
 * Closes a lease, and waits for its end. Returns HAUL_EBUSY if that has not come within the
 * timeout. An event then tells when it has.
 */
int hw_revoke_lease(struct hw_agent *agent, uint64_t id, int64_t timeout_ns);

/*
 * Replaces the agent's secrets, and disconnects all peers that hold older ones. Returns HAUL_EBUSY
 * after the option busy_timeout, or if a peer holds stale rkeys.
 */
int hw_revoke_blobs(struct hw_agent *agent);

#endif
