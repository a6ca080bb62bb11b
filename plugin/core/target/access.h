/*
 * Decides whether the peer may touch the agent's memory, and records for which regions it has a
 * key.
 */
#ifndef HW_TARGET_ACCESS_H
#define HW_TARGET_ACCESS_H

#include "plugin/core/state/region.h"
#include "plugin/core/state/session.h"

/*
 * Fails if the peer has no access, or sent its request, which was in `epoch`, before it heard of
 * the last peer_revoke(). The caller holds the session's lock.
 */
int hw_access_check(const struct hw_session *session, uint32_t epoch);

/*
 * Returns whether the peer has shown a blob that reaches the region. The caller holds the session's
 * lock.
 */
bool hw_access_in_scope(const struct hw_session *session, const struct hw_extent *region);

/*
 * Finds the region that the peer names, and checks the access. The caller holds the session's lock.
 * `*region` is valid until the next call, or until that lock is dropped. If the region is gone, the
 * peer is sent a revocation and `*region` is NULL. Returns HAUL_OK or an error.
 */
int hw_access_region(struct hw_session *session, uint64_t id, bool write,
                     struct hw_region **region);

/*
 * Records that the peer is about to get a key for the region, so that it can be revoked. The caller
 * holds the session's lock. Fails only without memory.
 */
int hw_access_note_export(struct hw_session *session, uint64_t id, const struct hw_lane *lane);

/*
 * Returns the record of the peer's key for that region, or NULL if it has none. The caller holds
 * the session's lock.
 */
struct hw_export *hw_access_export(struct hw_session *session, uint64_t id);

/*
 * Sends HW_FRAME_REVOKE for the region, lease or proof `id`, or for HW_ALL_REGIONS. `raise` starts
 * a new epoch and stores it in the host guard, which is needed if the peer may hold a key or a
 * grant. The caller holds the session's lock.
 */
void hw_access_send_revoke(struct hw_session *session, enum hw_revoke_scope scope, uint64_t id,
                           bool raise, enum hw_revoke_cause cause);

/*
 * Forgets the peer's proof for a region that is gone, and tells the peer to do the same. The caller
 * holds the session's lock.
 */
void hw_access_revoke_proof(struct hw_session *session, uint64_t id);

/*
 * Handles HW_FRAME_GRANT_ASK: lets the peer use direct lanes under a lease, if that is open. The
 * caller holds the session's lock.
 */
void hw_access_on_grant_ask(struct hw_session *session, struct hw_reader *in);

#endif
