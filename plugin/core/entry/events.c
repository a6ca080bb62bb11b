/* Hands queued events to the program. */
#include "plugin/core/entry/events.h"

#include <sys/eventfd.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/core/entry/post.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/mailbox.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/state/wake.h"

#define RECENT_PASS (20 * HW_US)

/* The program gets the event: its sender is owed credit, and a failure counts as seen. */
static void hand_over(struct hw_event *event)
{
    if (event->sender) {
        hw_notif_consumed(event->sender, event->public.message_length);
        hw_session_put(event->sender);
        event->sender = NULL;
    }
    if (event->failed) {
        hw_xfer_seen((struct hw_xfer *)event->failed, event->run);
        hw_object_put(event->failed);
        event->failed = NULL;
    }
}

struct taker {
    struct hw_agent *agent;
    bool for_callback;
    struct hw_event *event;
};

static bool take(void *arg)
{
    struct taker *taker = arg;
    struct hw_events *events = &taker->agent->events;

    if (taker->agent->closing || taker->for_callback != events->calling)
        return true;
    if (!taker->event)
        taker->event = hw_events_pop(events);
    return taker->event;
}

static struct hw_event *next(struct hw_agent *agent, bool for_callback, int64_t timeout_ns)
{
    struct taker taker = {agent, for_callback};

    hw_wait(agent, &(struct hw_wait){take, &taker, timeout_ns});
    if (taker.event)
        hand_over(taker.event);
    return taker.event;
}

/*
 * A program that takes all events ends with a poll that finds none. If the loop has only just made
 * a pass, another would find little, and delay the program's answer to those events.
 */
static bool ends_a_drain(struct hw_agent *agent, int64_t timeout_ns)
{
    struct hw_events *events = &agent->events;

    if (!atomic_load_explicit(&events->emptied, memory_order_relaxed))
        return false;
    atomic_store_explicit(&events->emptied, false, memory_order_relaxed);
    return !timeout_ns && !events->ready && hw_now() - agent->loop.passed_at < RECENT_PASS;
}

int hw_events_next(struct hw_agent *agent, int64_t timeout_ns, struct hw_event **event)
{
    *event = ends_a_drain(agent, timeout_ns) ? NULL : next(agent, false, timeout_ns);
    if (*event && !agent->events.ready)
        atomic_store_explicit(&agent->events.emptied, true, memory_order_relaxed);
    if (*event)
        return HAUL_OK;
    if (agent->closing)
        return hw_agent_check_open(agent);
    if (agent->events.calling)
        return hw_fail(HAUL_ESTATE, "the agent's events go to its callback");
    return HAUL_PENDING;
}

int hw_events_fd(struct hw_agent *agent, int *fd)
{
    struct hw_events *events = &agent->events;

    if (!agent->config.progress_thread)
        return hw_fail(HAUL_ESTATE, "event_fd() needs the option progress_thread=on");
    pthread_mutex_lock(&events->lock);
    if (events->fd < 0)
        events->fd = hw_fd_own(eventfd(events->ready, EFD_NONBLOCK | EFD_CLOEXEC));
    *fd = events->fd;
    pthread_mutex_unlock(&events->lock);
    return *fd < 0 ? hw_fail(HAUL_ERESOURCE, "eventfd: %m") : HAUL_OK;
}

/* Callbacks have a thread of their own, so that none runs under a lock or stalls progress. */
static void *call_back(void *arg)
{
    struct hw_agent *agent = arg;
    struct hw_event *event;

    agent->events.caller = pthread_self();
    while ((event = next(agent, true, HW_SLEEP_FOREVER))) {
        agent->events.callback(&event->public, agent->events.callback_arg);
        hw_event_free(event);
    }
    agent->events.caller = 0;
    return NULL;
}

bool hw_events_in_callback(const struct hw_agent *agent)
{
    return pthread_equal(agent->events.caller, pthread_self());
}

int hw_events_set_callback(struct hw_agent *agent, haul_event_fn fn, void *arg)
{
    struct hw_events *events = &agent->events;

    if (hw_events_in_callback(agent))
        return hw_fail(HAUL_ESTATE, "a callback cannot replace itself");
    pthread_mutex_lock(&events->callback_lock);
    if (atomic_exchange(&events->calling, false)) {
        hw_wake(agent);
        pthread_join(events->callback_thread, NULL);
    }

    int status = fn ? hw_agent_check_open(agent) : HAUL_OK;

    if (fn && !status) {
        events->callback = fn;
        events->callback_arg = arg;
        events->calling = true;
        status = hw_thread_start(&events->callback_thread, "haulway-events", call_back, agent);
        events->calling = !status;
        hw_wake(agent);
    }
    pthread_mutex_unlock(&events->callback_lock);
    return status;
}

int hw_events_open_mailbox(struct hw_agent *agent, uint64_t *address)
{
    if (!agent->config.progress_thread)
        return hw_fail(HAUL_ESTATE, "a mailbox needs the option progress_thread=on");
    return agent->closing ? hw_agent_check_open(agent) : hw_mailbox_open(&agent->events, address);
}

int hw_events_next_in_mailbox(struct hw_agent *agent, uint64_t address, int64_t timeout_ns,
                              struct hw_event **event)
{
    struct hw_mailbox *mailbox = hw_mailbox_find(&agent->events, address);
    bool closed = true;

    *event = mailbox ? hw_mailbox_take(&agent->events, mailbox, timeout_ns, &closed) : NULL;
    if (!*event)
        return closed ? hw_fail(HAUL_ESTALE, "no open mailbox has this address") : HAUL_PENDING;
    hand_over(*event);
    return HAUL_OK;
}

int hw_events_close_mailbox(struct hw_agent *agent, uint64_t address)
{
    struct hw_mailbox *mailbox = hw_mailbox_find(&agent->events, address);
    struct hw_event *event;

    if (!mailbox)
        return hw_fail(HAUL_ESTALE, "no mailbox has this address");
    hw_mailbox_close(&agent->events, mailbox);
    while (!hw_events_next_in_mailbox(agent, address, 0, &event))
        hw_event_free(event);
    return HAUL_OK;
}
