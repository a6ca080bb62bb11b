/* The program's notifications. Call these without a session's lock. */
#ifndef HW_ENTRY_NOTIFY_H
#define HW_ENTRY_NOTIFY_H

#include "plugin/core/state/session.h"

/* Checks the program's arguments. */
int hw_notify_check(const void *message, size_t length);
/* Makes room in the peer's window, or says HAUL_EAGAIN. It never waits. */
int hw_notify_reserve(struct hw_session *session, size_t length);
/* Sends a standalone notification, once the marks are reached. It never waits. */
int hw_notify_send(struct hw_session *session, const void *message, size_t length,
                   const haul_mark_t *marks, size_t mark_count);
/*
 * Waits until the notifications that follow a stream are sent: those of a session or of the agent,
 * whichever count `delayed` is. Returns HAUL_EBUSY after the option busy_timeout.
 */
int hw_notify_flush(struct hw_agent *agent, atomic_uint *delayed);

#endif
