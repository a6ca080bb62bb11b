/* Drives one session. */
#ifndef HW_PROGRESS_STEP_H
#define HW_PROGRESS_STEP_H

#include "plugin/core/state/session.h"

/*
 * Cancels the session's transfers and begins to disconnect. With `drop_unsent` it no longer waits
 * for the peer to take what was sent, unless that includes a notification. Takes the session's
 * lock.
 */
void hw_session_leave(struct hw_session *session, bool drop_unsent);

/*
 * Does a bounded piece of all the session's work: its link, its transfers and its channels. The
 * caller holds the session's lock. Returns true if there was any.
 */
bool hw_session_step(struct hw_session *session);

/*
 * Steps the session for a call that must not wait: an initiator loads no engine and registers no
 * memory. The caller holds the session's lock.
 */
void hw_session_step_nowait(struct hw_session *session);

/*
 * Has the link and the engines announce new work through epoll. The caller holds the session's
 * lock. Returns for how many nanoseconds the session needs no step, unless it is scheduled.
 */
int64_t hw_session_arm(struct hw_session *session);

/*
 * Counts `elapsed_ns` against the session's deadlines. The caller holds the session's lock. Returns
 * true while it needs more ticks.
 */
bool hw_session_tick(struct hw_session *session, int64_t elapsed_ns);

#endif
