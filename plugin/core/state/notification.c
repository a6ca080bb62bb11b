/* Counts the notification window, and turns the peer's notifications into events. */
#include "plugin/core/state/notification.h"

#include "plugin/base/error.h"
#include "plugin/core/state/mailbox.h"
#include "plugin/core/state/wake.h"

/* What a notification takes of the window beside its bytes. Both ends must use the same figure. */
#define OVERHEAD 128
/* Half the smallest window, so that a sender never waits for credit that is held back. */
#define CREDIT_EVERY (32 * HW_KIB)

int hw_notif_reserve(struct hw_session *session, size_t length)
{
    uint64_t theirs = hw_max(session->link.peer_notify_window, 2 * CREDIT_EVERY);
    int64_t window = (int64_t)hw_min(session->agent->self.notify_window, theirs);
    int64_t unread = session->unread;

    do {
        if (unread >= window)
            return hw_fail(HAUL_EAGAIN,
                           "peer \"%s\" has %lld bytes of notifications unread (notify_window)",
                           session->name, (long long)unread);
    } while (!atomic_compare_exchange_weak(&session->unread, &unread,
                                           unread + (int64_t)length + OVERHEAD));
    return HAUL_OK;
}

/* Credit for what was sent before a reconnect can be more than is owed. */
static void credit(struct hw_session *session, uint64_t amount)
{
    int64_t unread = session->unread;

    while (!atomic_compare_exchange_weak(&session->unread, &unread,
                                         unread - (int64_t)hw_min((uint64_t)unread, amount)))
        ;
}

void hw_notif_unreserve(struct hw_session *session, size_t length)
{
    credit(session, length + OVERHEAD);
}

int hw_notif_send(struct hw_session *session, const void *message, size_t length)
{
    int status =
        nt_link_send(&session->link, &(struct nt_message){HW_FRAME_NOTIFY, message, length});

    if (status)
        hw_notif_unreserve(session, length);
    else
        hw_notif_mark_sent(session);
    hw_session_schedule(session);
    return status == HAUL_ELOST
               ? hw_fail(status, "peer \"%s\" is lost: %s", session->name, hw_error())
               : status;
}

void hw_notif_consumed(struct hw_session *session, size_t length)
{
    if (atomic_fetch_add(&session->read, length + OVERHEAD) + length + OVERHEAD < CREDIT_EVERY)
        return;

    uint64_t amount = atomic_exchange(&session->read, 0);

    if (nt_link_send(&session->link,
                     &(struct nt_message){HW_FRAME_CREDIT, &amount, sizeof(amount)}))
        session->read += amount;
    hw_session_schedule(session);
}

void hw_notif_on_credit(struct hw_session *session, struct hw_reader *in)
{
    credit(session, hw_get_int(in, 8));
}

bool hw_notif_any_undelivered(struct hw_session *session)
{
    return session->has_notified && !nt_link_flushed(&session->link);
}

void hw_notif_tick(struct hw_session *session)
{
    struct nt_link *link = &session->link;

    pthread_mutex_lock(&link->lock);
    if (link->released >= link->wanted)
        session->has_notified = false;
    pthread_mutex_unlock(&link->lock);
}

/* Queues the event in the mailbox that its message names, or else among the agent's. */
static void route(struct hw_session *session, struct hw_event *event)
{
    struct hw_events *events = &session->agent->events;
    struct hw_mailbox *mailbox = NULL;
    uint64_t address;

    if (events->mailboxes && event->public.message_length >= sizeof(address)) {
        memcpy(&address, event->text, sizeof(address));
        mailbox = hw_mailbox_find(events, address);
    }
    if (!mailbox) {
        hw_events_push(session->agent, event);
    } else if (!hw_mailbox_put(events, mailbox, event)) {
        hw_notif_consumed(session, event->public.message_length);
        hw_event_free(event);
    }
}

int hw_notif_deliver(struct hw_session *session, enum haul_event_type type, struct hw_reader *in,
                     int status, const char *reason)
{
    if (in->left > HAUL_MAX_MESSAGE)
        in->bad = true;
    if (in->bad)
        return hw_fail(HAUL_EIO, "malformed notification");

    struct hw_event *event = hw_event_new(type, session, in->data, in->left);

    if (!event) {
        nt_link_fail(&session->link, hw_no_memory("a notification"));
        return HAUL_ERESOURCE;
    }
    hw_event_set_status(event, status, reason);
    event->sender = hw_session_hold(session);
    route(session, event);
    return HAUL_OK;
}

void hw_notif_on_frame(struct hw_session *session, struct hw_reader *in)
{
    hw_notif_deliver(session, HAUL_EVENT_NOTIFICATION, in, HAUL_OK, "");
}
