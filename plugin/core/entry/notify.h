/* The program's notifications. */
#ifndef HW_ENTRY_NOTIFY_H
#define HW_ENTRY_NOTIFY_H

#include "plugin/core/state/session.h"

/* Checks the message that the program has given. Returns HAUL_OK, HAUL_EINVAL or HAUL_ELIMIT. */
int hw_notify_check(const void *message, size_t length);

/*
 * Makes room in the peer's window, after fetching the credit that has come if need be. It never
 * waits. The caller holds no session's lock. Returns HAUL_OK or HAUL_EAGAIN.
 */
int hw_notify_reserve(struct hw_session *session, size_t length);

/*
 * Sends a standalone notification, or queues it until the marks are reached. It never waits. The
 * caller holds no session's lock. Returns HAUL_OK or an error.
 */
int hw_notify_send(struct hw_session *session, const void *message, size_t length,
                   const haul_mark_t *marks, size_t mark_count);

/*
 * Waits until the delayed notifications that `delayed` counts are sent: a session's or the whole
 * agent's. The caller holds no session's lock. Returns HAUL_EBUSY after the option busy_timeout.
 */
int hw_notify_flush(struct hw_agent *agent, atomic_uint *delayed);

#endif
