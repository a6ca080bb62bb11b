/*
 * Whether the peer may touch the agent's memory, and for which regions it has had a key. Everything
 * here needs the session's lock.
 */
#ifndef HW_TARGET_ACCESS_H
#define HW_TARGET_ACCESS_H

#include "plugin/core/state/region.h"
#include "plugin/core/state/session.h"

/*
 * Fails if the peer has no access, or sent its request before it heard of the last peer_revoke().
 */
int hw_access_check(const struct hw_session *session, uint32_t epoch);
/* Whether the peer has shown a blob that reaches the region. */
bool hw_access_in_scope(const struct hw_session *session, const struct hw_extent *region);
/*
 * Finds the region that the peer names, and checks the access. The result is valid until the next
 * call, while the lock is held. If the region is gone, the peer is sent a revocation and `*region`
 * is NULL.
 */
int hw_access_region(struct hw_session *session, uint64_t id, bool write,
                     struct hw_region **region);
/* Records that the peer is about to get a key for the region, so that it can be revoked. */
int hw_access_note_export(struct hw_session *session, uint64_t id, const struct hw_lane *lane);
/* NULL if the peer has had no key for that region. */
struct hw_export *hw_access_export(struct hw_session *session, uint64_t id);
/*
 * Tells the peer that a region, or HW_ALL_REGIONS, is no longer its to use. `raise` starts a new
 * epoch, which is needed if the peer may hold a key.
 */
void hw_access_send_revoke(struct hw_session *session, enum hw_revoke_scope scope, uint64_t id,
                           bool raise, enum hw_revoke_cause cause);
/* Forgets the peer's proof for a region that is gone, and tells the peer to do the same. */
void hw_access_revoke_proof(struct hw_session *session, uint64_t id);
/* Handles HW_FRAME_GRANT_ASK: lets the peer use direct lanes under a lease, if that is open. */
void hw_access_on_grant_ask(struct hw_session *session, struct hw_reader *in);

#endif
