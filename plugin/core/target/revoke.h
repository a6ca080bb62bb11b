/*
 * A revocation in one session, at the owner of the memory. state/revocation.h describes its steps,
 * channel/host_guard.h the protocol, and initiator/drain.h the other end.
 */
#ifndef HW_TARGET_REVOKE_H
#define HW_TARGET_REVOKE_H

#include "plugin/core/state/region.h"
#include "plugin/core/state/session.h"

/*
 * Sends the revocation to a peer that connects while its access is revoked. What it has posted so
 * far then fails, even if peer_restore() comes before its requests do. The caller holds the
 * session's lock.
 */
void hw_revoke_on_accept(struct hw_session *session);

/*
 * Records the keys that the peer of a stopped session may go on using, as stale rkeys. The caller
 * holds the session's lock.
 */
void hw_revoke_on_lost(struct hw_session *session);

/*
 * Turns the peer back at the host guard for good, when the link is down. The caller holds the
 * session's lock.
 */
void hw_host_guard_close(struct hw_session *session);

/*
 * Returns whether the peer is in no direct batch on this host, or has died in one. The caller holds
 * the session's lock.
 */
bool hw_host_guard_is_empty(struct hw_session *session);

/*
 * Handles HW_FRAME_REVOKE_ACK: the revocations up to its epoch have taken effect. The caller holds
 * the session's lock.
 */
void hw_revoke_on_ack(struct hw_session *session, struct hw_reader *in);

/*
 * Makes one try of a revocation in one session: sends HW_FRAME_REVOKE if the peer holds a key or a
 * grant, and fails its staged requests. `holder` is the session's entry in a revoked lease, and
 * NULL for the other scopes. The caller holds the session's lock. Returns true once no revoked
 * access of this peer can land.
 *
 * Between hosts a region's revocation does not wait for the peer, since the NIC refuses the key as
 * soon as the region has left the engines.
 */
bool hw_target_revoke(struct hw_session *session, const struct hw_revocation *revocation,
                      struct hw_holder *holder);

#endif
