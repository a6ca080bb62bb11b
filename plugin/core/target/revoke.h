/*
 * Revocation as the owner of the memory sees it, for one session. channel/host_guard.h describes
 * the protocol. Everything here needs the session's lock.
 */
#ifndef HW_TARGET_REVOKE_H
#define HW_TARGET_REVOKE_H

#include "plugin/core/state/region.h"
#include "plugin/core/state/session.h"

/*
 * Sends the revocation to a peer that connects while it is shut out. What it has posted so far then
 * fails, even if peer_restore() comes before its requests do.
 */
void hw_revoke_on_accept(struct hw_session *session);
/* The session has stopped. Remembers the keys that its peer may go on using. */
void hw_revoke_on_lost(struct hw_session *session);
/* Shuts the gate for good, when the link is down. */
void hw_host_guard_close(struct hw_session *session);
/* Whether the peer is in no direct batch on this host, or has died in one. */
bool hw_host_guard_is_empty(struct hw_session *session);
/* Handles HW_FRAME_REVOKE_ACK. */
void hw_revoke_on_ack(struct hw_session *session, struct hw_reader *in);
/*
 * Shuts the peer out of a region that is being deregistered. Repeat it until it is true, with
 * `first` set only the first time. Between hosts it does not wait for the peer, since the engine's
 * mem_deregister() makes the NIC refuse the key.
 */
bool hw_peer_left_region(struct hw_session *session, const struct hw_region *region, bool first);
/*
 * Shuts the peer out of all regions. Repeat it until it is true: then no access of the peer lands.
 */
bool hw_peer_left_all(struct hw_session *session);
/*
 * Shuts out and disconnects a peer that has connected with a blob that is now revoked. Repeat it
 * until it is true.
 */
bool hw_peer_left_old_blobs(struct hw_session *session);
/* Shuts one holder out of a closed lease, with its session's lock. Repeat it until it is true. */
bool hw_peer_left_lease(struct hw_holder *holder, uint64_t lease);

#endif
