/*
 * Notifications and their window. The sender counts the bytes that the receiving program has not
 * taken yet, and stops at the option notify_window. The receiver returns credit as its program
 * takes them. So the receiver can always read its link, and other frames never wait behind
 * notifications.
 */
#ifndef HW_STATE_NOTIFICATION_H
#define HW_STATE_NOTIFICATION_H

#include "plugin/core/state/session.h"

/*
 * Makes room in the window for a notification of that length. It needs no lock. Returns HAUL_OK, or
 * HAUL_EAGAIN if the window is full.
 */
int hw_notif_reserve(struct hw_session *session, size_t length);

/* Gives the room back, for a notification that was not sent after all. It needs no lock. */
void hw_notif_unreserve(struct hw_session *session, size_t length);

/*
 * Sends a standalone notification whose room is reserved. A failure gives that room back. It needs
 * no lock. Returns HAUL_OK or an error.
 */
int hw_notif_send(struct hw_session *session, const void *message, size_t length);

/*
 * Notes that the program has taken one of the peer's notifications, and returns credit to the peer
 * once enough is owed. It needs no lock.
 */
void hw_notif_consumed(struct hw_session *session, size_t length);

/*
 * Notes that a notification is queued on the link, and that its sender will not hear of its fate.
 * It needs no lock.
 */
static inline void hw_notif_mark_sent(struct hw_session *session)
{
    atomic_store_explicit(&session->has_notified, true, memory_order_release);
}

/*
 * Returns whether closing the link now could lose a notification that the program counts as sent.
 * The caller holds the session's lock.
 */
bool hw_notif_any_undelivered(struct hw_session *session);

/*
 * Forgets the notifications that the peer has acknowledged. Call it at each tick, with the
 * session's lock.
 */
void hw_notif_tick(struct hw_session *session);

/*
 * Queues an event whose message is the rest of `in`. If there is no memory for it the link fails,
 * so that the sender finds out. The caller holds the session's lock. Returns HAUL_OK or an error.
 */
int hw_notif_deliver(struct hw_session *session, enum haul_event_type type, struct hw_reader *in,
                     int status, const char *reason);

/*
 * Handles HW_FRAME_NOTIFY: queues the notification for the program. The caller holds the session's
 * lock.
 */
void hw_notif_on_frame(struct hw_session *session, struct hw_reader *in);

/* Handles HW_FRAME_CREDIT: frees that much of the window. The caller holds the session's lock. */
void hw_notif_on_credit(struct hw_session *session, struct hw_reader *in);

#endif
