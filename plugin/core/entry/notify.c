/* Checks a notification, makes room for it in the peer's window, and sends it. */
#include "plugin/core/entry/notify.h"

#include "plugin/base/error.h"
#include "plugin/core/progress/step.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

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
        hw_session_step_nowait(session);
        hw_session_unlock(session);
    }
    hw_session_schedule(session);
}

int hw_notify_reserve(struct hw_session *session, size_t length)
{
    /* A lost peer is for the caller to report. */
    if (!hw_notif_reserve(session, length) || hw_session_check_open(session))
        return HAUL_OK;
    fetch_credit(session);
    return hw_notif_reserve(session, length);
}

int hw_notify_send(struct hw_session *session, const void *message, size_t length,
                   const haul_mark_t *marks, size_t mark_count)
{
    struct hw_gpu_event *gpu_event = NULL;
    int status = hw_session_check_open(session);

    if (!status)
        status = hw_notify_reserve(session, length);
    if (status)
        return status;
    if (!mark_count && !session->delayed)
        return hw_notif_send(session, message, length);
    if (mark_count)
        status = hw_gpu_event_create(NULL, marks, mark_count, &gpu_event);
    if (!status)
        status = hw_delayed_add(session, message, length, gpu_event);
    if (status) {
        hw_gpu_event_free(gpu_event);
        hw_notif_unreserve(session, length);
    }
    return status;
}

static bool is_zero(void *count)
{
    return !*(atomic_uint *)count;
}

int hw_notify_flush(struct hw_agent *agent, atomic_uint *delayed)
{
    if (hw_wait(agent, &(struct hw_wait){is_zero, delayed, agent->config.busy_ns}))
        return HAUL_OK;
    /* The agent's end fails its holds, and so the work behind them that the rest would announce. */
    if (delayed == &agent->delayed.count && hw_watchdog_has_holds(agent))
        return HAUL_OK;
    return hw_fail(HAUL_EBUSY, "%u notifications still wait for their CUDA streams", *delayed);
}
