/*
 * A write that has timed out is still in the target's socket or ring, and a target that had stalled
 * would place it after its initiator has released it. So the initiator tells the target until when
 * it is sure to wait, and the target places staged writes and applies signals only until
 * then. Past that deadline it asks for a new one, which only an initiator that still waits sends.
 *
 * The two clocks are unrelated. The initiator reads its clock for an answer after the target has
 * read its own for the question, so the target converts with that pair and errs on the early side.
 * The initiator then sends later deadlines unasked, and a write costs no round trip.
 *
 * Everything here needs the session's lock.
 */
#ifndef HW_STATE_DEADLINE_H
#define HW_STATE_DEADLINE_H

#include "plugin/core/state/session.h"

/* Target: whether the initiator is sure to be waiting still. If not for long, it is asked anew. */
bool hw_deadline_is_ahead(struct hw_session *session);

/* Target: returns true if the initiator is sure to be waiting at `now`. It sends nothing. */
bool hw_deadline_holds(struct hw_session *session, int64_t now);

/* Target: handles HW_FRAME_DEADLINE. */
void hw_deadline_on_frame(struct hw_session *session, struct hw_reader *in);

/* Initiator: handles HW_FRAME_DEADLINE_ASK. */
void hw_deadline_on_ask(struct hw_session *session);

/*
 * Initiator: sends a new deadline, unless the last is recent. `now` may lie a little in the past.
 */
void hw_deadline_renew(struct hw_session *session, int64_t now);

#endif
