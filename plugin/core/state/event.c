/* Makes events, and keeps their queue. */
#include "plugin/core/state/event.h"

#include <sys/eventfd.h>

#include "plugin/base/error.h"
#include "plugin/core/state/wake.h"

struct hw_event *hw_event_new(enum haul_event_type type, struct hw_session *session,
                              const void *message, size_t length)
{
    const char *name = session ? session->name : "";
    size_t name_size = strlen(name) + 1;
    struct hw_event *event = malloc(sizeof(*event) + length + 1 + name_size);

    if (!event)
        return NULL;
    *event = (struct hw_event){.public = {.size = sizeof(struct haul_event),
                                          .type = type,
                                          .peer = session ? session->public_handle : 0,
                                          .peer_name = event->text + length + 1,
                                          .message = event->text,
                                          .message_length = length,
                                          .reason = "",
                                          .peer_id = session ? session->peer_id : 0}};
    if (length)
        memcpy(event->text, message, length);
    event->text[length] = 0;
    memcpy(event->text + length + 1, name, name_size);
    return event;
}

void hw_event_set_status(struct hw_event *event, int status, const char *reason)
{
    event->public.status = status;
    if (status < 0) {
        event->reason = strdup(reason);
        event->public.reason = event->reason ? event->reason : hw_status_name(status);
    }
}

void hw_event_free(struct hw_event *event)
{
    if (!event)
        return;
    if (event->sender)
        hw_session_put(event->sender);
    if (event->failed)
        hw_object_put(event->failed);
    free(event->reason);
    free(event);
}

void hw_events_init(struct hw_events *events)
{
    pthread_mutex_init(&events->lock, NULL);
    pthread_mutex_init(&events->callback_lock, NULL);
    STAILQ_INIT(&events->queue);
    events->fd = -1;
}

static void push(struct hw_agent *agent, struct hw_event *event, bool front)
{
    struct hw_events *events = &agent->events;

    pthread_mutex_lock(&events->lock);
    bool stopped = events->stopped;

    if (!stopped) {
        /* A thread that the descriptor wakes reads `ready` without the lock, so set that first. */
        atomic_store_explicit(&events->ready, true, memory_order_relaxed);
        if (STAILQ_EMPTY(&events->queue) && events->fd >= 0)
            eventfd_write(events->fd, 1);
        if (front)
            STAILQ_INSERT_HEAD(&events->queue, event, entry);
        else
            STAILQ_INSERT_TAIL(&events->queue, event, entry);
    }
    pthread_mutex_unlock(&events->lock);
    if (stopped)
        hw_event_free(event);
    hw_wake(agent);
}

void hw_events_push(struct hw_agent *agent, struct hw_event *event)
{
    push(agent, event, false);
}

void hw_events_push_front(struct hw_agent *agent, struct hw_event *event)
{
    push(agent, event, true);
}

struct hw_event *hw_events_pop(struct hw_events *events)
{
    if (!events->ready)
        return NULL;
    pthread_mutex_lock(&events->lock);
    struct hw_event *event = STAILQ_FIRST(&events->queue);
    eventfd_t count;

    if (event)
        STAILQ_REMOVE_HEAD(&events->queue, entry);
    if (event && STAILQ_EMPTY(&events->queue)) {
        atomic_store_explicit(&events->ready, false, memory_order_relaxed);
        if (events->fd >= 0)
            eventfd_read(events->fd, &count);
    }
    pthread_mutex_unlock(&events->lock);
    return event;
}

void hw_events_stop(struct hw_agent *agent)
{
    struct hw_event *event;

    pthread_mutex_lock(&agent->events.lock);
    agent->events.stopped = true;
    pthread_mutex_unlock(&agent->events.lock);
    while ((event = hw_events_pop(&agent->events)))
        hw_event_free(event);
}
