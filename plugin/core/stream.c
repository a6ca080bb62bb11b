#include "plugin/core/stream.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/counter.h"
#include "plugin/core/xfer.h"

#define POLL_GAP (10 * HW_US)
#define REST (200 * HW_US)

struct hw_stream_wait {
    LIST_ENTRY(hw_stream_wait) entry;
    struct hw_barrier barrier;
    struct hw_counter counter;
    uint64_t value;
};

void hw_streams_init(struct hw_streams *streams)
{
    pthread_mutex_init(&streams->lock, NULL);
    hw_stream_guard_init(&streams->guard);
}

/* Takes `failure`, which may be NULL for lack of memory. */
static int begin(struct hw_agent *agent, void *stream, struct hw_event *failure, int64_t deadline,
                 struct hw_stream_wait **out)
{
    struct hw_stream_wait *wait = calloc(1, sizeof(*wait));
    int status = wait && failure
                     ? hw_barrier_place(agent, &wait->barrier, stream, failure, deadline)
                     : hw_no_memory("a stream's wait");

    if (status) {
        hw_event_free(failure);
        free(wait);
        return status;
    }
    *out = wait;
    return HAUL_OK;
}

static void end(struct hw_agent *agent, struct hw_stream_wait *wait, int status, const char *reason)
{
    hw_barrier_lift(agent, &wait->barrier, status, reason);
    if (wait->counter.region)
        hw_counter_close(&wait->counter);
    free(wait);
}

int hw_stream_wait_xfer(struct hw_xfer *xfer, void *stream)
{
    struct hw_session *session = xfer->session;
    struct hw_stream_wait *wait;

    if (xfer->status == HW_XFER_NEW)
        return hw_xfer_result(xfer);

    struct hw_event *failure = hw_event_new(HAUL_EVENT_STREAM_FAILED, session, NULL, 0);

    if (failure) {
        failure->public.xfer = xfer->object.handle;
        failure->public.user_data = xfer->post.user_data;
    }

    int status = begin(session->agent, stream, failure, INT64_MAX, &wait);

    if (status)
        return status;
    hw_session_lock(session);
    status = xfer->status;
    if (status == HAUL_PENDING)
        LIST_INSERT_HEAD(&xfer->streams, wait, entry);
    else
        end(session->agent, wait, status < 0 ? status : HAUL_OK, hw_xfer_reason(xfer));
    hw_session_unlock(session);
    return HAUL_OK;
}

void hw_streams_release(struct hw_xfer *xfer, int status, const char *reason)
{
    struct hw_stream_wait *next;

    for (struct hw_stream_wait *wait = LIST_FIRST(&xfer->streams); wait; wait = next) {
        next = LIST_NEXT(wait, entry);
        end(xfer->session->agent, wait, status, reason);
    }
    LIST_INIT(&xfer->streams);
}

int hw_stream_wait_counter(struct hw_agent *agent, void *stream, const void *address,
                           uint64_t value, int64_t timeout_ns)
{
    struct hw_streams *streams = &agent->streams;
    struct hw_stream_wait *wait;
    struct hw_counter counter;
    int64_t now = hw_now();
    int status = hw_counter_open(agent, address, &counter);

    if (status)
        return status;

    struct hw_event *failure = hw_event_new(HAUL_EVENT_STREAM_FAILED, NULL, NULL, 0);

    if (failure)
        failure->public.user_data = counter.address;
    status = begin(agent, stream, failure,
                   timeout_ns > INT64_MAX - now ? INT64_MAX : now + timeout_ns, &wait);
    if (status) {
        hw_counter_close(&counter);
        return status;
    }
    wait->counter = counter;
    wait->value = value;

    pthread_mutex_lock(&streams->lock);
    if (streams->stopped) {
        end(agent, wait, HAUL_ECANCELED, "the agent was destroyed");
    } else {
        LIST_INSERT_HEAD(&streams->waits, wait, entry);
        streams->any = true;
    }
    pthread_mutex_unlock(&streams->lock);
    agent->loop.wakes++;
    hw_loop_rouse(&agent->loop);
    return HAUL_OK;
}

static int check(const struct hw_stream_wait *wait, int64_t now)
{
    uint64_t value = 0;
    int status = hw_counter_read(&wait->counter, &value);

    if (status || value >= wait->value || wait->barrier.lifted)
        return status;
    if (now < wait->barrier.deadline)
        return HAUL_PENDING;
    return hw_fail(HAUL_ETIMEDOUT, "the counter stands at %" PRIu64 ", short of %" PRIu64, value,
                   wait->value);
}

static bool end_those_due(struct hw_agent *agent, int64_t now, bool stop)
{
    struct hw_streams *streams = &agent->streams;
    struct hw_stream_wait *next;
    bool ended = false;

    pthread_mutex_lock(&streams->lock);
    streams->stopped |= stop;
    for (struct hw_stream_wait *wait = LIST_FIRST(&streams->waits); wait; wait = next) {
        int status = stop ? hw_fail(HAUL_ECANCELED, "the agent was destroyed") : check(wait, now);

        next = LIST_NEXT(wait, entry);
        if (status != HAUL_PENDING) {
            LIST_REMOVE(wait, entry);
            end(agent, wait, status, hw_error());
            ended = true;
        }
    }
    streams->any = !LIST_EMPTY(&streams->waits);
    pthread_mutex_unlock(&streams->lock);
    return ended;
}

bool hw_streams_progress(struct hw_agent *agent, int64_t now)
{
    if (!agent->streams.any || now - agent->streams.polled_at < POLL_GAP)
        return false;
    agent->streams.polled_at = now;
    return end_those_due(agent, now, false);
}

int64_t hw_streams_rest(struct hw_agent *agent)
{
    return agent->streams.any ? REST : HW_SLEEP_FOREVER;
}

void hw_streams_stop(struct hw_agent *agent)
{
    end_those_due(agent, 0, true);
    hw_stream_guard_stop(agent);
}
