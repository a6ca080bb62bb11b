/*
 * What a peer may reach. One that connects with a whole blob reaches every region. One that
 * connects with a selecting blob reaches none, until it shows the proofs of its blobs.
 * hw_access_in_scope() gives the result.
 */
#ifndef HW_TARGET_SCOPE_H
#define HW_TARGET_SCOPE_H

#include "plugin/core/state/session.h"

/*
 * Handles HW_FRAME_PROOFS: lets the peer reach what each valid proof stands for, and answers. A
 * wrong proof adds nothing. The caller holds the session's lock.
 */
void hw_scope_on_proofs(struct hw_session *session, struct hw_reader *in);

#endif
