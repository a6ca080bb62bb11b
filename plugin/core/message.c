#include "plugin/core/message.h"

#include "plugin/base/error.h"
#include "plugin/core/channel.h"
#include "plugin/core/counter.h"

/* What a queued notification costs beside its bytes. Both ends count with it. */
#define OVERHEAD 128
/* Half the smallest window, so that a sender never waits for credit that is held back. */
#define CREDIT_EVERY (32 * HW_KIB)

int hw_message_check(const void *message, size_t length)
{
    if (length > HAUL_MAX_MESSAGE)
        return hw_fail(HAUL_ELIMIT, "a notification of %zu bytes is past the limit of %u", length,
                       HAUL_MAX_MESSAGE);
    if (length && !message)
        return hw_fail(HAUL_EINVAL, "the message is NULL, but its length is %zu", length);
    return HAUL_OK;
}

static int reserve(struct hw_session *session, size_t length)
{
    uint64_t theirs = hw_max(session->link.peer_window, 2 * CREDIT_EVERY);
    int64_t window = (int64_t)hw_min(session->agent->self.window, theirs);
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

int hw_message_reserve(struct hw_session *session, size_t length)
{
    /* A lost peer is for the caller to report. */
    if (!reserve(session, length) || hw_session_check_open(session))
        return HAUL_OK;
    /* A caller that only retries must still get the credit that has come. */
    hw_poll(session->agent, session);
    return reserve(session, length);
}

/* Credit for what was sent before a reconnect can be more than is owed. */
static void credit(struct hw_session *session, uint64_t amount)
{
    int64_t unread = session->unread;

    while (!atomic_compare_exchange_weak(&session->unread, &unread,
                                         unread - (int64_t)hw_min((uint64_t)unread, amount)))
        ;
}

void hw_message_unreserve(struct hw_session *session, size_t length)
{
    credit(session, length + OVERHEAD);
}

int hw_message_send(struct hw_session *session, const void *message, size_t length)
{
    int status = hw_session_check_open(session);

    if (!status)
        status = hw_message_reserve(session, length);
    if (status)
        return status;
    status = nt_link_send(&session->link, &(struct nt_message){HW_FRAME_NOTIFY, message, length});
    if (status)
        hw_message_unreserve(session, length);
    hw_loop_touch(session);
    return status == HAUL_ELOST
               ? hw_fail(status, "peer \"%s\" is lost: %s", session->name, hw_error())
               : status;
}

void hw_message_read(struct hw_session *session, size_t length)
{
    if (atomic_fetch_add(&session->read, length + OVERHEAD) + length + OVERHEAD < CREDIT_EVERY)
        return;

    uint64_t amount = atomic_exchange(&session->read, 0);

    if (nt_link_send(&session->link,
                     &(struct nt_message){HW_FRAME_CREDIT, &amount, sizeof(amount)}))
        session->read += amount;
    hw_loop_touch(session);
}

void hw_message_on_credit(struct hw_session *session, struct hw_reader *in)
{
    credit(session, hw_get_int(in, 8));
}

/* The rest of `in` is the message. If it cannot be kept the link fails, so the sender finds out. */
static int deliver(struct hw_session *session, enum haul_event_type type, struct hw_reader *in,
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
    event->creditor = hw_session_hold(session);
    hw_events_push(session->agent, event);
    return HAUL_OK;
}

void hw_message_on_notify(struct hw_session *session, struct hw_reader *in)
{
    deliver(session, HAUL_EVENT_NOTIFICATION, in, HAUL_OK, "");
}

void hw_message_on_failed(struct hw_session *session, struct hw_reader *in)
{
    char reason[HW_REASON_SIZE];
    int status = hw_get_outcome(in, reason);

    hw_text_clean(reason, sizeof(reason), reason, strlen(reason));
    if (session->agent->flags & HAUL_AGENT_FAILURE_EVENTS)
        deliver(session, HAUL_EVENT_PEER_XFER_FAILED, in, status ? status : HAUL_EIO, reason);
    else
        hw_message_read(session, in->left);
}

int hw_message_finish(struct hw_session *session, struct hw_reader *in)
{
    unsigned flags = (unsigned)hw_get_int(in, 1);
    int status = flags & HW_FINISH_SETTLE ? hw_channels_settle(session) : HAUL_OK;

    if (flags & (HW_FINISH_ADD | HW_FINISH_SET)) {
        uint32_t epoch = (uint32_t)hw_get_int(in, 4);
        uint64_t region = hw_get_int(in, 8);
        uint64_t address = hw_get_int(in, 8);
        uint64_t value = hw_get_int(in, 8);

        if (!status && !in->bad)
            status =
                hw_counter_signal(session, epoch, region, address, value, flags & HW_FINISH_ADD);
    }
    if (in->bad)
        return hw_fail(HAUL_EIO, "malformed signal");
    if (!status && flags & HW_FINISH_NOTIFY)
        status = deliver(session, HAUL_EVENT_NOTIFICATION, in, HAUL_OK, "");
    return status;
}

void hw_message_on_finish(struct hw_session *session, struct hw_reader *in)
{
    bool wants_ack = in->left && in->data[0] & HW_FINISH_ACK;
    int status = hw_message_finish(session, in);
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    if (!wants_ack)
        return;
    hw_put_outcome(&out, status, hw_error());
    hw_session_send(session, HW_FRAME_FINISH_ACK, &out, NULL);
}
