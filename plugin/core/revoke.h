/*
 * Revocation. Each one raises the session's epoch and is sent to the initiator, which stops the
 * transfers concerned and acknowledges. The target need not wait for that where something else
 * stops the initiator: its own checks for staged transfers, the NIC, or on one host the gate.
 *
 * The gate is two shared words. The initiator counts itself `inside` for each direct batch, and
 * goes on only if `epoch` is the last one that it has acted on. The target raises `epoch` and then
 * looks at `inside`. One of them sees the other, so a peer that is frozen outside a batch holds
 * nothing up and can land nothing when it wakes.
 */
#ifndef HW_REVOKE_H
#define HW_REVOKE_H

#include "plugin/core/region.h"
#include "plugin/core/session.h"

/* These take the locks, and wait for at most busy_timeout. */
int hw_revoke_region(struct hw_region *region);
int hw_revoke_peer(struct hw_agent *agent, uint64_t peer_id);
int hw_restore_peer(struct hw_agent *agent, uint64_t peer_id);

/* The target's, with the session's lock. */

/* Whether a request that the peer made during `epoch` may touch our memory. */
int hw_access_check(const struct hw_session *session, uint32_t epoch);
/* The region stays valid until the next call, or the lock is dropped. If it is gone, the peer is
 * told. */
int hw_access_region(struct hw_session *session, uint64_t id, bool write,
                     struct hw_region **region);
/* Tells a peer that connects while it is revoked, so that a restore spares none of its posts. */
void hw_revoke_admitted(struct hw_session *session);
/* The peer is about to get a key for the region. */
int hw_revoke_note_export(struct hw_session *session, uint64_t id, const struct hw_lane *lane);
/* Shuts the gate for good, and finds out when the peer has left it or has died. */
void hw_revoke_gate(struct hw_session *session);
bool hw_revoke_gate_is_empty(struct hw_session *session);
void hw_revoke_on_ack(struct hw_session *session, struct hw_reader *in);

/* The initiator's, with the session's lock. */

void hw_revoke_on_frame(struct hw_session *session, struct hw_reader *in);
/* Closes the keys of revoked regions that no transfer uses any more, and acknowledges. */
bool hw_revoke_drain(struct hw_session *session);
/* Fails if the transfer names a region that is being drained. */
int hw_revoke_check(const struct hw_xfer *xfer);

static inline bool hw_gate_enter(struct nt_gate *gate, uint32_t epoch)
{
    gate->inside++;
    if (gate->epoch == epoch)
        return true;
    gate->inside--;
    return false;
}

static inline void hw_gate_leave(struct nt_gate *gate)
{
    gate->inside--;
}

#endif
