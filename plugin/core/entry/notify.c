/* Checks a notification, makes room for it in the peer's window, and sends it. */
#include "plugin/core/entry/notify.h"

#include "plugin/base/error.h"
#include "plugin/core/progress/step.h"
#include "plugin/core/state/message.h"
#include "plugin/core/state/wake.h"

int hw_notify_check(const void *message, size_t length)
{
    if (length > HAUL_MAX_MESSAGE)
        return hw_fail(HAUL_ELIMIT, "a notification of %zu bytes is past the limit of %u", length,
                       HAUL_MAX_MESSAGE);
    if (length && !message)
        return hw_fail(HAUL_EINVAL, "the message is NULL, but its length is %zu", length);
    return HAUL_OK;
}

/*
 * A caller that only retries must still get the credit that has come, but may not be made to wait.
 * A target opens an engine whenever its peer's next frame asks for one, so its link is left to the
 * progress thread if there is one.
 */
static void fetch_credit(struct hw_session *session)
{
    if ((session->is_initiator || !session->agent->config.progress_thread) &&
        hw_session_try_lock(session)) {
        hw_session_step_briefly(session);
        hw_session_unlock(session);
    }
    hw_loop_touch(session);
}

int hw_notify_reserve(struct hw_session *session, size_t length)
{
    /* A lost peer is for the caller to report. */
    if (!hw_message_reserve(session, length) || hw_session_check_open(session))
        return HAUL_OK;
    fetch_credit(session);
    return hw_message_reserve(session, length);
}

int hw_notify_send(struct hw_session *session, const void *message, size_t length)
{
    int status = hw_session_check_open(session);

    if (!status)
        status = hw_notify_reserve(session, length);
    if (status)
        return status;
    status = nt_link_send(&session->link, &(struct nt_message){HW_FRAME_NOTIFY, message, length});
    if (status)
        hw_message_unreserve(session, length);
    else
        hw_message_sent(session);
    hw_loop_touch(session);
    return status == HAUL_ELOST
               ? hw_fail(status, "peer \"%s\" is lost: %s", session->name, hw_error())
               : status;
}
