/*
 * The proofs in the peer's blobs. The initiator shows each over the link, and keeps it for the next
 * link until the peer says that its region is gone. A whole blob's proof replaces all others.
 */
#ifndef HW_INITIATOR_PROOFS_H
#define HW_INITIATOR_PROOFS_H

#include "plugin/core/state/session.h"

/*
 * Adds a blob's proofs and regions. Fails if a newer blob has shown it to be revoked, and takes the
 * link down if it shows that of the earlier ones. It takes the session's lock.
 */
int hw_proofs_load(struct hw_session *session, struct hw_blob *blob);

/* These need the session's lock. */

/* Shows all proofs on a link that was just dialled with a selecting blob. */
void hw_proofs_show(struct hw_session *session);
/* Handles HW_FRAME_PROOFS_ACK. */
void hw_proofs_on_ack(struct hw_session *session, struct hw_reader *in);
/* Forgets the proof of a region that is gone, and its name if the peer would have withdrawn it. */
void hw_proofs_forget(struct hw_session *session, uint64_t id);
/* Takes the link down, since the peer has revoked the blob that it was dialled with. */
void hw_proofs_revoked(struct hw_session *session);

#endif
