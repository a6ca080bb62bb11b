/* The waits for counters and marks, and the start of a CUDA stream's wait. */
#include "plugin/core/entry/await.h"

#include "plugin/base/error.h"
#include "plugin/core/entry/post.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/region.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

/*
 * The longest sleeps between two reads of a counter. A signal that core applies wakes a waiter at
 * once. One that a NIC applies does not, nor does a transfer that writes to the counter.
 */
#define SILENT_POLL_INTERVAL HW_MS
#define POLL_INTERVAL (100 * HW_MS)
#define MARK_POLL_INTERVAL (100 * HW_US)

struct goal {
    const struct hw_counter *counter;
    uint64_t value;
    int status;
};

static bool is_reached(void *arg)
{
    struct goal *goal = arg;
    uint64_t value = 0;

    if (goal->status == HAUL_PENDING) {
        goal->status = hw_counter_read(goal->counter, &value);
        if (!goal->status && value < goal->value)
            goal->status =
                hw_agent_check_open(goal->counter->region->agent) ? HAUL_ESTATE : HAUL_PENDING;
    }
    return goal->status != HAUL_PENDING;
}

int hw_counter_wait(const struct hw_counter *counter, uint64_t value, int64_t timeout_ns)
{
    struct hw_agent *agent = counter->region->agent;
    struct goal goal = {counter, value, HAUL_PENDING};

    /* A lane that signals silently can be set up during the wait, so the nap is chosen anew. */
    for (int64_t left = timeout_ns, start = hw_now();; left = timeout_ns - (hw_now() - start)) {
        int64_t slice = left <= 0 ? 0 : left < POLL_INTERVAL ? left : POLL_INTERVAL;
        struct hw_wait wait = {is_reached, &goal, slice, NULL,
                               agent->silent_signals ? SILENT_POLL_INTERVAL : 0};

        if (hw_wait(agent, &wait) || slice == left || left <= 0)
            return goal.status;
    }
}

int hw_counters_watch(struct hw_agent *agent, haul_done_fn fn, void *arg, int64_t *poll_us)
{
    struct hw_callback *callback = hw_callback_new(fn, arg);

    if (!callback)
        return hw_no_memory("a watch");
    callback->next = agent->loop.callbacks;
    while (!atomic_compare_exchange_weak(&agent->loop.callbacks, &callback->next, callback))
        ;
    if (agent->closing)
        hw_wake(agent);
    *poll_us = (agent->silent_signals || !agent->config.progress_thread ? SILENT_POLL_INTERVAL
                                                                        : POLL_INTERVAL) /
               HW_US;
    return HAUL_OK;
}

int hw_xfer_watch(struct hw_xfer *xfer, haul_done_fn fn, void *arg)
{
    if (!xfer->session->agent->config.progress_thread)
        return hw_fail(HAUL_ESTATE, "xfer_watch() needs the option progress_thread=on");

    struct hw_callback *callback = hw_callback_new(fn, arg);
    int status = callback ? HAUL_PENDING : hw_no_memory("a watch");

    /* Another thread may post it again between the two looks. */
    while (status == HAUL_PENDING) {
        hw_session_lock(xfer->session);
        bool running = xfer->status == HAUL_PENDING;

        if (running) {
            callback->next = xfer->callbacks;
            xfer->callbacks = callback;
        }
        hw_session_unlock(xfer->session);
        if (running)
            return HAUL_PENDING;
        status = hw_xfer_result(xfer);
    }
    free(callback);
    return status;
}

struct mark_goal {
    struct hw_gpu_event *gpu_event;
    int status;
};

static bool is_passed(void *arg)
{
    struct mark_goal *goal = arg;

    goal->status = hw_gpu_event_poll(goal->gpu_event);
    return goal->status != HAUL_PENDING;
}

int hw_mark_wait(struct hw_agent *agent, haul_mark_t mark, int64_t timeout_ns)
{
    struct mark_goal goal = {0};

    if (!mark)
        return HAUL_OK;
    /* The GPU's pages of flags must outlast this wait, also if the agent does not. */
    hw_gpu_ref();
    goal.status = hw_gpu_event_create(NULL, &mark, 1, &goal.gpu_event);
    if (!goal.status)
        hw_wait(agent, &(struct hw_wait){is_passed, &goal, timeout_ns, NULL, MARK_POLL_INTERVAL});
    hw_gpu_event_free(goal.gpu_event);
    hw_gpu_unref();
    return goal.status;
}

/*
 * Holds the stream. It takes over the event `failure`, which is NULL if there was no memory for it,
 * and `counter`, which is NULL for a transfer.
 */
static int begin(struct hw_agent *agent, const struct haul_hold_params *params,
                 struct hw_event *failure, int64_t deadline, struct hw_counter *counter,
                 struct hw_stream_wait **out)
{
    struct hw_stream_wait *wait = failure ? calloc(1, sizeof(*wait)) : NULL;
    int status = HAUL_OK;

    if (!wait) {
        hw_event_free(failure);
        if (counter)
            hw_counter_close(counter);
        return hw_no_memory("a stream's wait");
    }
    if (counter) {
        wait->counter = *counter;
        status = hw_stream_wait_watch(wait);
    }
    if (!status)
        status = hw_stream_hold_begin(agent, &wait->hold, params, failure, deadline);
    if (status) {
        hw_event_free(failure);
        hw_stream_wait_free(wait);
        return status;
    }
    *out = wait;
    return HAUL_OK;
}

int hw_stream_wait_xfer(struct hw_xfer *xfer, const struct haul_hold_params *params)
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

    int status = begin(session->agent, params, failure, INT64_MAX, NULL, &wait);

    if (status)
        return status;
    hw_session_lock(session);
    status = xfer->status;
    if (status == HAUL_PENDING)
        LIST_INSERT_HEAD(&xfer->streams, wait, entry);
    else
        hw_stream_wait_end(session->agent, wait, status < 0 ? status : HAUL_OK,
                           hw_xfer_reason(xfer));
    hw_session_unlock(session);
    return HAUL_OK;
}

int hw_stream_wait_counter(struct hw_agent *agent, const struct haul_hold_params *params,
                           int64_t timeout_ns)
{
    struct hw_streams *streams = &agent->streams;
    struct hw_stream_wait *wait;
    struct hw_counter counter;
    int64_t now = hw_now();
    int status = hw_counter_open(agent, params->counter, &counter);

    if (status)
        return status;

    struct hw_event *failure = hw_event_new(HAUL_EVENT_STREAM_FAILED, NULL, NULL, 0);

    if (failure)
        failure->public.user_data = counter.address;
    status = begin(agent, params, failure,
                   timeout_ns > INT64_MAX - now ? INT64_MAX : now + timeout_ns, &counter, &wait);
    if (status)
        return status;
    wait->value = params->value;

    pthread_mutex_lock(&streams->lock);
    if (streams->stopped) {
        hw_stream_wait_end(agent, wait, HAUL_ECANCELED, "the agent was destroyed");
    } else {
        LIST_INSERT_HEAD(&streams->waits, wait, entry);
        streams->any = true;
    }
    pthread_mutex_unlock(&streams->lock);
    hw_loop_interrupt(&agent->loop);
    return HAUL_OK;
}
