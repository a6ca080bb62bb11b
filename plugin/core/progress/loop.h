/*
 * The progress loop. Any thread may make a pass, one at a time.
 *
 * A pass steps the hot sessions. One that stays idle for a millisecond is armed: its link and its
 * engines will announce new work through epoll. It then costs nothing until a descriptor or a post
 * schedules it, which makes it hot again. Sessions with a deadline also get a tick now and then.
 * All other work registers a struct hw_poller, which says when it is next due.
 *
 * Of the threads that want to sleep, one is the leader: it arms every session and sleeps in epoll.
 * wait.c describes the others. The progress thread stands aside while the program polls or waits,
 * so that two agents fit on two cores.
 */
#ifndef HW_PROGRESS_LOOP_H
#define HW_PROGRESS_LOOP_H

#include "plugin/core/state/agent.h"

/* Makes a zeroed loop safe to stop and close, even if it is never opened. */
void hw_loop_init(struct hw_loop *loop);

/* Registers a poller, which is not due yet, before the loop runs. Later ones are polled first. */
void hw_loop_add_poller(struct hw_loop *loop, struct hw_poller *poller, hw_poll_fn poll);

/* Creates the loop's descriptors. Returns HAUL_OK or HAUL_ERESOURCE. */
int hw_loop_open(struct hw_agent *agent);

/* Drops the loop's references to sessions. Later passes do nothing. Takes the pass lock. */
void hw_loop_stop(struct hw_agent *agent);

/* Closes the loop's descriptors, when the agent is freed. */
void hw_loop_close(struct hw_agent *agent);

/*
 * Makes one pass, unless another thread is making one or sleeps as the leader. `spare_polled`
 * leaves out the sessions that a thread is polling. The caller holds no session's lock. Returns
 * true if it did any work.
 */
bool hw_loop_pass(struct hw_agent *agent, int64_t now, bool spare_polled);

/*
 * Returns whether another thread is in the middle of a pass, or of a step of a hot session. It
 * never waits.
 */
bool hw_loop_is_driven(struct hw_loop *loop);

/*
 * For the leader: arms everything and sleeps for at most `timeout_ns`, unless `loop->wakes` no
 * longer equals `wakes`. Takes the pass lock, but does not sleep with it.
 */
void hw_loop_sleep(struct hw_agent *agent, int64_t timeout_ns, unsigned wakes);

#endif
