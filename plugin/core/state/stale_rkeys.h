/*
 * Stray keys: those that a peer held when it fell silent, on a lane that closing does not revoke.
 * The peer may only be frozen or cut off, and the NIC would still take its accesses. A stray key
 * ends when its region is deregistered, or when its peer opens a new link, which it does only after
 * its old transfers have stopped.
 *
 * These take the peer table's lock.
 */
#ifndef HW_STATE_STALE_RKEYS_H
#define HW_STATE_STALE_RKEYS_H

#include "plugin/core/state/agent.h"

/* Takes over the nodes of a target's `exports`, so it needs no memory. */
void hw_stale_rkeys_add(struct hw_agent *agent, uint64_t peer_id, struct hw_index *exports);
/* Whether that peer still holds one. */
bool hw_stale_rkeys_of_peer(struct hw_agent *agent, uint64_t peer_id);
void hw_stale_rkeys_forget(struct hw_agent *agent, uint64_t peer_id);
/* Whether any peer has such a key. Takes the peer table's lock. */
bool hw_stale_rkeys_any(struct hw_agent *agent);

#endif
