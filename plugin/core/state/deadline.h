/*
 * The deadline up to which a target may place what its initiator has sent.
 *
 * A write that has timed out is still in the target's socket or ring, and a target that had stalled
 * would place it after its initiator has released it. So the initiator tells the target until when
 * it is sure to wait, and the target places staged writes and applies signals only until then. Past
 * that deadline it asks for a new one, which only an initiator that still waits sends.
 *
 * The two clocks are unrelated. The initiator reads its clock for an answer after the target has
 * read its own for the question, so the target converts with that pair and errs on the early side.
 * The initiator then sends later deadlines unasked, and a write costs no round trip.
 *
 * An initiator gives up before the deadline if its TCP link breaks and the target's port refuses
 * it, and the target may not see that break. So a deadline holds only while bytes keep arriving on
 * the link. The initiator sends heartbeats with its writes, and while it waits for their answers.
 */
#ifndef HW_STATE_DEADLINE_H
#define HW_STATE_DEADLINE_H

#include "plugin/core/state/session.h"

/*
 * At the target: returns whether the initiator is sure to be waiting still, and asks for a new
 * deadline if this one is near or does not hold. The caller holds the session's lock.
 */
bool hw_deadline_is_ahead(struct hw_session *session);

/*
 * At the target: returns whether the initiator is sure to be waiting at `now`. It sends nothing.
 * The caller holds the session's lock.
 */
bool hw_deadline_holds(struct hw_session *session, int64_t now);

/*
 * Handles HW_FRAME_DEADLINE: converts the new deadline to our clock. The caller holds the session's
 * lock.
 */
void hw_deadline_on_frame(struct hw_session *session, struct hw_reader *in);

/*
 * Handles HW_FRAME_DEADLINE_ASK: answers with a new deadline. The caller holds the session's lock.
 */
void hw_deadline_on_ask(struct hw_session *session, struct hw_reader *in);

/*
 * At the initiator: sends a new deadline, unless the last is recent. `now` may lie a little in the
 * past. The caller holds the session's lock.
 */
void hw_deadline_renew(struct hw_session *session, int64_t now);

#endif
