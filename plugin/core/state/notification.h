/*
 * Notifications and their window. The sender counts the bytes that the receiving program has not
 * taken yet, and stops at the option notify_window. The receiver returns credit as its program
 * takes them. So the receiver can always read its link, and other frames never wait behind
 * notifications.
 */
#ifndef HW_STATE_NOTIFICATION_H
#define HW_STATE_NOTIFICATION_H

#include "plugin/core/state/session.h"

/* These need no lock. */

/* Makes room in the window for a notification of that length, or says HAUL_EAGAIN. */
int hw_notif_reserve(struct hw_session *session, size_t length);
/* Gives the room back, for a notification that was not sent after all. */
void hw_notif_unreserve(struct hw_session *session, size_t length);
/* Sends a standalone notification whose room is reserved. A failure gives that room back. */
int hw_notif_send(struct hw_session *session, const void *message, size_t length);
/* The program has taken one of the peer's notifications, so the peer is owed credit for it. */
void hw_notif_consumed(struct hw_session *session, size_t length);

/* Call it after queuing a notification whose sender will not hear of its fate. */
static inline void hw_notif_mark_sent(struct hw_session *session)
{
    atomic_store_explicit(&session->has_notified, true, memory_order_release);
}

/* These need the session's lock. */

/* Whether closing the link now could lose a notification that the program counts as sent. */
bool hw_notif_any_undelivered(struct hw_session *session);
/* Forgets the notifications that the peer has acknowledged. Call it at each tick. */
void hw_notif_tick(struct hw_session *session);

/*
 * Queues an event whose message is the rest of `in`. If there is no memory for it the link fails,
 * so that the sender finds out.
 */
int hw_notif_deliver(struct hw_session *session, enum haul_event_type type, struct hw_reader *in,
                     int status, const char *reason);
void hw_notif_on_frame(struct hw_session *session, struct hw_reader *in);
void hw_notif_on_credit(struct hw_session *session, struct hw_reader *in);

#endif
