/*
 * Notifications, and what a transfer does at its target after its data. The sender counts what the
 * receiver has not read, and stops at the window, so the link itself is never held up.
 */
#ifndef HW_MESSAGE_H
#define HW_MESSAGE_H

#include "plugin/core/session.h"

/* These need no lock. */
int hw_message_check(const void *message, size_t length);
/* Makes room in the peer's window, or says HAUL_EAGAIN. */
int hw_message_reserve(struct hw_session *session, size_t length);
void hw_message_unreserve(struct hw_session *session, size_t length);
int hw_message_send(struct hw_session *session, const void *message, size_t length);
/* The program has taken one of the peer's. */
void hw_message_read(struct hw_session *session, size_t length);

/* Carries out the body of HW_FRAME_FINISH: settles, signals and notifies, until one fails. */
int hw_message_finish(struct hw_session *session, struct hw_reader *in);

void hw_message_on_notify(struct hw_session *session, struct hw_reader *in);
void hw_message_on_credit(struct hw_session *session, struct hw_reader *in);
void hw_message_on_finish(struct hw_session *session, struct hw_reader *in);
void hw_message_on_failed(struct hw_session *session, struct hw_reader *in);

#endif
