/*
 * Stale rkeys: the keys that a peer held when it fell silent, on a lane where closing the
 * connection does not revoke them. The peer may only be frozen or cut off, and the NIC would still
 * take its accesses. A stale rkey ends when its region is deregistered, or when its peer opens a
 * new link, which it does only after its old transfers have stopped.
 */
#ifndef HW_STATE_STALE_RKEYS_H
#define HW_STATE_STALE_RKEYS_H

#include "plugin/core/state/agent.h"

/*
 * Records a lost target session's `exports` as stale rkeys. It takes over their nodes, and so needs
 * no memory. Takes the peer table's lock.
 */
void hw_stale_rkeys_add(struct hw_agent *agent, uint64_t peer_id, struct hw_index *exports);

/* Returns whether that peer still holds a stale rkey. Takes the peer table's lock. */
bool hw_stale_rkeys_of_peer(struct hw_agent *agent, uint64_t peer_id);

/* Forgets that peer's stale rkeys, when it has opened a new link. Takes the peer table's lock. */
void hw_stale_rkeys_forget(struct hw_agent *agent, uint64_t peer_id);

/* Returns whether any peer holds a stale rkey. Takes the peer table's lock. */
bool hw_stale_rkeys_any(struct hw_agent *agent);

#endif
