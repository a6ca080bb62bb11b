/*
 * The progress loop. Any thread may make a pass, one at a time.
 *
 * A pass steps the hot sessions. One that stays idle for a millisecond is armed: its link and its
 * engines will announce new work through epoll. It then costs nothing until a descriptor or a post
 * touches it and makes it hot again. Beside that, sessions with a deadline get a tick now and then.
 *
 * Of the threads that want to sleep, one leads: it arms every session and sleeps in epoll. wait.c
 * describes the others. The progress thread stands aside while the program polls or waits, so that
 * two agents fit on two cores.
 */
#ifndef HW_PROGRESS_LOOP_H
#define HW_PROGRESS_LOOP_H

#include "plugin/core/state/agent.h"

void hw_loop_init(struct hw_loop *loop);
/* Registers a poller, which is not due yet, before the loop runs. Later ones are polled first. */
void hw_loop_add_poller(struct hw_loop *loop, struct hw_poller *poller, hw_poll_fn poll);
int hw_loop_open(struct hw_agent *agent);
/* Drops the loop's references to sessions. Later passes do nothing. */
void hw_loop_stop(struct hw_agent *agent);
void hw_loop_close(struct hw_agent *agent);
/*
 * True if it did any work. It does none while another thread makes a pass. `spare_polled` leaves
 * out the sessions that a thread is polling.
 */
bool hw_loop_pass(struct hw_agent *agent, int64_t now, bool spare_polled);
/* Whether another thread is in the middle of a pass, or of a step of a hot session. */
bool hw_loop_is_driven(struct hw_loop *loop);
/* For the leader: arms everything and sleeps, unless `loop->wakes` no longer equals `wakes`. */
void hw_loop_sleep(struct hw_agent *agent, int64_t timeout_ns, unsigned wakes);

#endif
