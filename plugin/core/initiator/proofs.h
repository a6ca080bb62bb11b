/*
 * The proofs in the peer's blobs, each of which gives access to some regions (see wire/blob.h). The
 * initiator shows each over the link, and keeps it for the next link until the peer says that its
 * region is gone. A whole blob's proof replaces all others.
 */
#ifndef HW_INITIATOR_PROOFS_H
#define HW_INITIATOR_PROOFS_H

#include "plugin/core/state/session.h"

/*
 * Adds a blob's proofs and regions to the session. Fails with HAUL_EDENIED if the blob is of an
 * older generation than one that was loaded before. If it is of a newer one, the link goes down, to
 * be dialled again. Takes the session's lock.
 */
int hw_proofs_load(struct hw_session *session, struct hw_blob *blob);

/*
 * Shows all proofs on a link that was just dialled with a selecting blob. The caller holds the
 * session's lock.
 */
void hw_proofs_show(struct hw_session *session);

/*
 * Handles HW_FRAME_PROOFS_ACK: once all proofs are acknowledged, staged transfers may go on. The
 * caller holds the session's lock.
 */
void hw_proofs_on_ack(struct hw_session *session, struct hw_reader *in);

/*
 * Forgets the proof of a region that is gone, and its name if the peer would have withdrawn it. The
 * caller holds the session's lock.
 */
void hw_proofs_forget(struct hw_session *session, uint64_t id);

/*
 * Takes the link down, since the peer has revoked the blob that it was dialled with. The caller
 * holds the session's lock.
 */
void hw_proofs_revoked(struct hw_session *session);

#endif
