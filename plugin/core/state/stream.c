/* Lets CUDA streams go on once their transfer has ended or their counter is reached. */
#include "plugin/core/state/stream.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/state/region.h"
#include "plugin/gpu/gpu.h"

#define POLL_GAP (10 * HW_US)
#define POLL_INTERVAL (200 * HW_US)

void hw_streams_init(struct hw_streams *streams)
{
    pthread_mutex_init(&streams->lock, NULL);
    hw_watchdog_init(&streams->watchdog);
    hw_delayed_init(&streams->delayed);
}

int hw_stream_wait_watch(struct hw_stream_wait *wait)
{
    int device = wait->counter.region->ref.extent.device;

    if (device < 0)
        return HAUL_OK;

    int status = hw_counter_enter(&wait->counter);

    if (status)
        return status;
    status = hw_gpu_watch_open(device, wait->counter.address, &wait->watch);
    if (status)
        hw_counter_leave(&wait->counter);
    return status;
}

bool hw_stream_wait_unwatch(struct hw_stream_wait *wait)
{
    if (wait->watch && hw_gpu_watch_close(wait->watch)) {
        wait->watch = NULL;
        hw_counter_leave(&wait->counter);
    }
    return !wait->watch;
}

void hw_stream_wait_free(struct hw_stream_wait *wait)
{
    while (!hw_stream_wait_unwatch(wait))
        nanosleep(&(struct timespec){.tv_nsec = POLL_GAP}, NULL);
    if (wait->counter.region)
        hw_counter_close(&wait->counter);
    free(wait);
}

void hw_stream_wait_end(struct hw_agent *agent, struct hw_stream_wait *wait, int status,
                        const char *reason)
{
    hw_stream_hold_release(agent, &wait->hold, status, reason);
    hw_stream_wait_free(wait);
}

void hw_streams_release(struct hw_agent *agent, struct hw_stream_waits *waits, int status,
                        const char *reason)
{
    struct hw_stream_wait *next;

    for (struct hw_stream_wait *wait = LIST_FIRST(waits); wait; wait = next) {
        next = LIST_NEXT(wait, entry);
        hw_stream_wait_end(agent, wait, status, reason);
    }
    LIST_INIT(waits);
}

int hw_stream_wait_look(const struct hw_stream_wait *wait, uint64_t *value)
{
    int status =
        wait->watch ? hw_counter_check(&wait->counter) : hw_counter_read(&wait->counter, value);

    if (status)
        return status;
    if (wait->watch)
        return hw_gpu_watch_poll(wait->watch, wait->value, value);
    return *value >= wait->value ? HAUL_OK : HAUL_PENDING;
}

static int check(const struct hw_stream_wait *wait, int64_t now)
{
    uint64_t value = 0;
    int status = wait->hold.released ? HAUL_OK : hw_stream_wait_look(wait, &value);

    /* A value that looks large enough is not yet read, or not yet there. */
    if (status != HAUL_PENDING || now < wait->hold.deadline || value >= wait->value)
        return status;
    return hw_fail(HAUL_ETIMEDOUT, "the counter stands at %" PRIu64 ", short of %" PRIu64, value,
                   wait->value);
}

/* A wait whose stream has gone on stays in the list until the GPU has finished its last read. */
static bool end_those_due(struct hw_agent *agent, int64_t now)
{
    struct hw_streams *streams = &agent->streams;
    struct hw_stream_wait *next;
    bool ended = false;

    pthread_mutex_lock(&streams->lock);
    for (struct hw_stream_wait *wait = LIST_FIRST(&streams->waits); wait; wait = next) {
        int status = check(wait, now);

        next = LIST_NEXT(wait, entry);
        if (status == HAUL_PENDING)
            continue;
        hw_stream_hold_release(agent, &wait->hold, status, hw_error());
        if (hw_stream_wait_unwatch(wait)) {
            LIST_REMOVE(wait, entry);
            hw_stream_wait_free(wait);
            ended = true;
        }
    }
    streams->any = !LIST_EMPTY(&streams->waits);
    pthread_mutex_unlock(&streams->lock);
    return ended;
}

static bool needs_polling(const struct hw_streams *streams)
{
    return streams->any || streams->delayed.count;
}

bool hw_streams_progress(struct hw_agent *agent, int64_t now)
{
    if (!needs_polling(&agent->streams) || now - agent->streams.polled_at < POLL_GAP)
        return false;
    agent->streams.polled_at = now;

    bool sent = hw_delayed_progress(&agent->streams.delayed);

    return end_those_due(agent, now) || sent;
}

int64_t hw_streams_next_timeout(struct hw_agent *agent)
{
    return needs_polling(&agent->streams) ? POLL_INTERVAL : HW_SLEEP_FOREVER;
}

void hw_streams_stop(struct hw_agent *agent)
{
    struct hw_streams *streams = &agent->streams;

    hw_delayed_stop(&streams->delayed);
    /* All streams go on first, since a read may be stuck behind any of them. */
    hw_watchdog_stop(agent);
    pthread_mutex_lock(&streams->lock);
    streams->stopped = true;
    hw_streams_release(agent, &streams->waits, HAUL_OK, "");
    streams->any = false;
    pthread_mutex_unlock(&streams->lock);
}
