/* Drives one session. All but hw_session_leave() need its lock. */
#ifndef HW_PROGRESS_STEP_H
#define HW_PROGRESS_STEP_H

#include "plugin/core/state/session.h"

/*
 * Cancels the session's transfers and begins to disconnect. With `drop_unsent` it no longer waits
 * for the peer to take what was sent, unless that includes a notification.
 */
void hw_session_leave(struct hw_session *session, bool drop_unsent);
/* Does a bounded piece of all the session's work. True if there was any. */
bool hw_session_step(struct hw_session *session);
/* The same for a call that must not wait: an initiator loads no engine and registers no memory. */
void hw_session_step_nowait(struct hw_session *session);
/* Prepares for sleep. Returns for how many nanoseconds it needs no step, unless it is touched. */
int64_t hw_session_arm(struct hw_session *session);
/* Watches deadlines. True while the session needs more ticks. */
bool hw_session_tick(struct hw_session *session, int64_t elapsed_ns);

#endif
