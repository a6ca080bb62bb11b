/* Keeps notifications back until their GPU events are complete, in order for each peer. */
#include "plugin/core/state/delayed.h"

#include "plugin/base/error.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

struct hw_delayed_message {
    TAILQ_ENTRY(hw_delayed_message) entry;
    struct hw_session *session;
    struct hw_gpu_event *gpu_event;
    size_t length;
    char bytes[];
};

void hw_delayed_init(struct hw_delayed *delayed)
{
    pthread_mutex_init(&delayed->lock, NULL);
    TAILQ_INIT(&delayed->queue);
}

int hw_delayed_add(struct hw_session *session, const void *message, size_t length,
                   struct hw_gpu_event *gpu_event)
{
    struct hw_delayed *delayed = &session->agent->delayed;
    struct hw_delayed_message *copy = malloc(sizeof(*copy) + length);

    if (!copy)
        return hw_no_memory("a notification");
    *copy =
        (struct hw_delayed_message){.session = session, .gpu_event = gpu_event, .length = length};
    if (length)
        memcpy(copy->bytes, message, length);
    pthread_mutex_lock(&delayed->lock);
    bool stopped = delayed->stopped;

    if (!stopped) {
        hw_session_hold(session)->delayed++;
        delayed->count++;
        TAILQ_INSERT_TAIL(&delayed->queue, copy, entry);
    }
    pthread_mutex_unlock(&delayed->lock);
    if (stopped) {
        free(copy);
        return hw_fail(HAUL_ESTATE, "the agent is being destroyed");
    }
    hw_poller_schedule(session->agent, &delayed->poller, 0);
    return HAUL_OK;
}

/* Sends the message, unless `status` is a failure, and takes it out of the queue. */
static void finish(struct hw_delayed *delayed, struct hw_delayed_message *message, int status)
{
    struct hw_session *session = message->session;

    if (status)
        hw_notif_unreserve(session, message->length);
    else
        status = hw_notif_send(session, message->bytes, message->length);
    if (status)
        hw_log(HAUL_LOG_WARN, "a notification to \"%s\" that followed a stream was not sent: %s",
               session->name, hw_error());
    TAILQ_REMOVE(&delayed->queue, message, entry);
    hw_gpu_event_free(message->gpu_event);
    free(message);
    session->delayed--;
    delayed->count--;
    hw_wake(session->agent);
    hw_session_put(session);
}

bool hw_delayed_poll(struct hw_agent *agent, int64_t now, int64_t *due)
{
    struct hw_delayed *delayed = &agent->delayed;
    struct hw_delayed_message *next;
    bool worked = false;

    delayed->poller.slack_ns = HW_STREAM_POLL_SLACK;
    pthread_mutex_lock(&delayed->lock);
    delayed->passes++;
    for (struct hw_delayed_message *message = TAILQ_FIRST(&delayed->queue); message;
         message = next) {
        next = TAILQ_NEXT(message, entry);
        if (message->session->delayed_in_pass == delayed->passes)
            continue;

        int status = message->gpu_event ? hw_gpu_event_poll(message->gpu_event) : HAUL_OK;

        if (status == HAUL_PENDING) {
            message->session->delayed_in_pass = delayed->passes;
            *due = now + HW_STREAM_POLL_INTERVAL;
        } else {
            finish(delayed, message, status);
            worked = true;
        }
    }
    pthread_mutex_unlock(&delayed->lock);
    return worked;
}

void hw_delayed_stop(struct hw_delayed *delayed)
{
    struct hw_delayed_message *next;

    pthread_mutex_lock(&delayed->lock);
    delayed->stopped = true;
    for (struct hw_delayed_message *message = TAILQ_FIRST(&delayed->queue); message;
         message = next) {
        next = TAILQ_NEXT(message, entry);
        finish(delayed, message, hw_fail(HAUL_ECANCELED, "the agent was destroyed"));
    }
    pthread_mutex_unlock(&delayed->lock);
}
