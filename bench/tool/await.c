/* Waiting, by polling or in the library, without outliving the other end. */
#include <sched.h>

#include "bench/tool/end.h"

static int64_t wait_timeout_us(void)
{
    return flags.wait == WAIT_POLL ? 0 : 500000;
}

/*
 * Dies if the other end has gone. While polling it seldom looks, since a system call would show in
 * the rounds.
 */
static void idle(const struct end *end, unsigned *tries)
{
    if (flags.wait != WAIT_POLL || ++*tries % 65536 == 0)
        control_check(end->control);
}

void await_xfer(const struct end *end, haul_xfer_t xfer)
{
    unsigned tries = 0;

    while (must(haul->xfer_wait(xfer, wait_timeout_us()), "finish the transfer") == HAUL_PENDING)
        idle(end, &tries);
}

void await_signal(struct end *end)
{
    const void *counter = end->pool.base + layout_size(&end->layout);
    unsigned tries = 0;

    end->signals++;
    while (must(haul->counter_wait(end->agent, counter, end->signals, wait_timeout_us()),
                "wait for the signal") == HAUL_PENDING)
        idle(end, &tries);
}

const struct haul_event *next_notification(const struct end *end, int64_t timeout_us)
{
    const struct haul_event *event;

    if (must(haul->event_next(end->agent, timeout_us, &event), "take an event") == HAUL_PENDING)
        return NULL;
    if (event->type == HAUL_EVENT_NOTIFICATION)
        return event;
    if (event->type == HAUL_EVENT_PEER_LOST)
        die("lost the %s: %s", event->peer_name, event->status ? event->reason : "it left");
    haul->event_free(event);
    return NULL;
}

const struct haul_event *await_notification(const struct end *end)
{
    const struct haul_event *event;
    unsigned tries = 0;

    while (!(event = next_notification(end, wait_timeout_us())))
        idle(end, &tries);
    return event;
}

void send_notification(const struct end *end, haul_peer_t peer, const void *message, size_t length)
{
    int status;

    while ((status = haul->notify(peer, message, length)) == HAUL_EAGAIN) {
        must(haul->agent_progress(end->agent), "make progress");
        control_check(end->control);
        sched_yield();
    }
    must(status, "notify");
}
