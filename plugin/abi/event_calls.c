/* The table's calls on events and counters. */
#include "plugin/abi/calls.h"
#include "plugin/core/entry/await.h"
#include "plugin/core/entry/events.h"
#include "plugin/core/progress/wait.h"

int hw_call_event_next(haul_agent_t handle, int64_t timeout_us, const struct haul_event **out)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct hw_event *event = NULL;

    if (!agent)
        return HAUL_ESTALE;
    if (!out)
        return hw_done(agent, hw_missing("event"));

    int status = hw_events_next(agent, hw_timeout_ns(timeout_us), &event);

    *out = event ? &event->public : NULL;
    return hw_done(agent, status);
}

void hw_call_event_free(const struct haul_event *event)
{
    hw_event_free((struct hw_event *)event);
}

int hw_call_event_requeue(haul_agent_t handle, const struct haul_event *event)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    if (!event)
        return hw_done(agent, hw_missing("event"));
    hw_events_push_front(agent, (struct hw_event *)event);
    return hw_done(agent, HAUL_OK);
}

int hw_call_event_fd(haul_agent_t handle, int *fd)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    return hw_done(agent, fd ? hw_events_fd(agent, fd) : hw_missing("fd"));
}

int hw_call_event_callback(haul_agent_t handle, haul_event_fn fn, void *arg)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    return hw_done(agent, agent ? hw_events_set_callback(agent, fn, arg) : HAUL_ESTALE);
}

int hw_call_mailbox_open(haul_agent_t handle, uint64_t *address)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    return hw_done(agent, address ? hw_events_open_mailbox(agent, address) : hw_missing("address"));
}

int hw_call_mailbox_next(haul_agent_t handle, uint64_t address, int64_t timeout_us,
                         const struct haul_event **out)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct hw_event *event = NULL;

    if (!agent)
        return HAUL_ESTALE;
    if (!out)
        return hw_done(agent, hw_missing("event"));

    int status = hw_events_next_in_mailbox(agent, address, hw_timeout_ns(timeout_us), &event);

    *out = event ? &event->public : NULL;
    return hw_done(agent, status);
}

int hw_call_mailbox_close(haul_agent_t handle, uint64_t address)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    return hw_done(agent, agent ? hw_events_close_mailbox(agent, address) : HAUL_ESTALE);
}

int hw_call_counter_read(haul_agent_t handle, const void *address, uint64_t *value)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct hw_counter counter;

    if (!agent)
        return HAUL_ESTALE;

    int status = value ? hw_counter_open(agent, address, &counter) : hw_missing("value");

    if (!status) {
        hw_poll(agent, NULL);
        status = hw_counter_read(&counter, value);
        hw_counter_close(&counter);
    }
    return hw_done(agent, status);
}

int hw_call_counter_wait(haul_agent_t handle, const void *address, uint64_t value,
                         int64_t timeout_us)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct hw_counter counter;
    int status = agent ? hw_counter_open(agent, address, &counter) : HAUL_ESTALE;

    if (!status) {
        status = hw_counter_wait(&counter, value, hw_timeout_ns(timeout_us));
        hw_counter_close(&counter);
    }
    return hw_done(agent, status);
}

int hw_call_counter_watch(haul_agent_t handle, haul_done_fn fn, void *arg, int64_t *poll_us)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    if (!fn || !poll_us)
        return hw_done(agent, hw_missing(fn ? "poll_us" : "fn"));
    return hw_done(agent, hw_counters_watch(agent, fn, arg, poll_us));
}
