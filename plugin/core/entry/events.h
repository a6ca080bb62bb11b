/* The three ways in which the program takes events: a call, a descriptor, a callback. */
#ifndef HW_ENTRY_EVENTS_H
#define HW_ENTRY_EVENTS_H

#include "plugin/core/state/agent.h"

/*
 * Waits for the next event, and hands it to the caller. The caller holds no session's lock. Returns
 * HAUL_OK, HAUL_PENDING after the timeout, or HAUL_ESTATE if events go to a callback or the agent
 * closes.
 */
int hw_events_next(struct hw_agent *agent, int64_t timeout_ns, struct hw_event **event);

/*
 * Stores a descriptor that is readable while an event is queued. The agent owns it. Takes the
 * events' lock. Returns HAUL_OK or an error.
 */
int hw_events_fd(struct hw_agent *agent, int *fd);

/*
 * Starts a thread that passes each event to `fn`, after joining the previous one. NULL only stops
 * it. Takes the callback lock. Returns HAUL_OK or an error.
 */
int hw_events_set_callback(struct hw_agent *agent, haul_event_fn fn, void *arg);

/*
 * Returns whether the calling thread is the one that runs this agent's callback. It needs no lock.
 */
bool hw_events_in_callback(const struct hw_agent *agent);
/* Does mailbox_open(). */
int hw_events_open_mailbox(struct hw_agent *agent, uint64_t *address);
/* Does mailbox_next(). It sleeps, and leaves progress to the progress thread. */
int hw_events_next_in_mailbox(struct hw_agent *agent, uint64_t address, int64_t timeout_ns,
                              struct hw_event **event);
/* Does mailbox_close(). */
int hw_events_close_mailbox(struct hw_agent *agent, uint64_t address);

#endif
