/* Tells the progress loop, and the threads that wait, that something has changed. */
#ifndef HW_STATE_WAKE_H
#define HW_STATE_WAKE_H

#include "plugin/core/state/session.h"

/*
 * Has the loop step the session soon, and wakes it for that. Any thread may call it, with any lock
 * held.
 */
void hw_session_schedule(struct hw_session *session);

/* Wakes the thread that sleeps in epoll, if there is one. Any lock may be held. */
void hw_loop_wake_leader(struct hw_loop *loop);

/*
 * Wakes the thread that sleeps in epoll, and keeps one that is about to sleep there from doing so.
 * Any lock may be held.
 */
void hw_loop_interrupt(struct hw_loop *loop);

/* Makes the poller due no later than `time`. Returns true if that is sooner than it was. */
bool hw_poller_advance(struct hw_poller *poller, int64_t time);

/* Has the loop run a poller no later than `time`, and wakes it for that. Any lock may be held. */
void hw_poller_schedule(struct hw_agent *agent, struct hw_poller *poller, int64_t time);

/*
 * Has the loop try a revocation until it is complete. The caller has set its `deferred`, and hands
 * over a reference to its region or lease. Any lock may be held.
 */
void hw_revocation_defer(struct hw_agent *agent, struct hw_revocation *revocation);

/*
 * Has the threads in hw_wait() test their conditions again, and runs the loop's callbacks. Call it
 * after changing anything that they may be waiting for. Any lock may be held.
 */
void hw_wake(struct hw_agent *agent);

/* Returns a callback that is in no list, or NULL without memory. */
struct hw_callback *hw_callback_new(haul_done_fn fn, void *arg);

/* Calls each callback of a list with that status and reason, and frees it. */
void hw_callbacks_run(struct hw_callback *first, int status, const char *reason);

/*
 * Drops the session's lock and schedules the session. It is for a caller outside the loop that may
 * have left work behind.
 */
static inline void hw_session_unlock_and_schedule(struct hw_session *session)
{
    hw_session_unlock(session);
    hw_session_schedule(session);
}

#endif
