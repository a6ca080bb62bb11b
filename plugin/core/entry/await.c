/* The waits for counters and marks, and the start of a CUDA stream's wait. */
#include "plugin/core/entry/await.h"

#include <inttypes.h>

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

    /*
     * A lane that signals silently can be set up during the wait, so the poll interval is chosen
     * anew.
     */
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

/* A held stream. Only one that waits for a counter uses `waiter`. */
struct stream_wait {
    struct hw_counter_waiter waiter;
    struct hw_agent *agent;
    struct hw_stream_hold hold;
};

/* Returns a wait with the event for its failure, or NULL without memory. `session` may be NULL. */
static struct stream_wait *new_wait(struct hw_agent *agent, struct hw_session *session,
                                    uint64_t user_data)
{
    struct stream_wait *wait = calloc(1, sizeof(*wait));

    if (!wait || !(wait->hold.failure = hw_event_new(HAUL_EVENT_STREAM_FAILED, session, NULL, 0))) {
        free(wait);
        return NULL;
    }
    wait->agent = agent;
    wait->hold.failure->public.user_data = user_data;
    return wait;
}

/* Frees a wait whose stream could not be held. Returns `status`. */
static int abandon(struct stream_wait *wait, int status)
{
    if (wait)
        hw_event_free(wait->hold.failure);
    free(wait);
    return status;
}

static void release_stream(int status, const char *reason, void *arg)
{
    struct stream_wait *wait = arg;

    hw_stream_hold_release(wait->agent, &wait->hold, status, reason);
    free(wait);
}

int hw_stream_wait_xfer(struct hw_xfer *xfer, const struct haul_hold_params *params)
{
    struct hw_session *session = xfer->session;

    if (xfer->status == HW_XFER_NEW)
        return hw_xfer_result(xfer);

    struct stream_wait *wait = new_wait(session->agent, session, xfer->post.user_data);
    struct hw_callback *callback = wait ? hw_callback_new(release_stream, wait) : NULL;

    if (!callback)
        return abandon(wait, hw_no_memory("a stream's wait"));
    wait->hold.failure->public.xfer = xfer->object.handle;

    int status = hw_stream_hold_begin(session->agent, &wait->hold, params, HW_NEVER);

    if (status) {
        free(callback);
        return abandon(wait, status);
    }
    hw_session_lock(session);
    status = xfer->status;
    if (status == HAUL_PENDING) {
        callback->next = xfer->callbacks;
        xfer->callbacks = callback;
    } else {
        hw_callbacks_run(callback, status < 0 ? status : HAUL_OK, hw_xfer_reason(xfer));
    }
    hw_session_unlock(session);
    return HAUL_OK;
}

static bool poll_stream(struct hw_counter_waiter *waiter, int64_t now)
{
    struct stream_wait *wait = (struct stream_wait *)waiter;
    uint64_t value = 0;
    int status = wait->hold.released ? HAUL_OK : hw_counter_waiter_test(waiter, &value);

    /* A value that looks large enough is not yet read, or not yet there. */
    if (status == HAUL_PENDING && now >= wait->hold.deadline && value < waiter->value)
        status = hw_fail(HAUL_ETIMEDOUT, "the counter stands at %" PRIu64 ", short of %" PRIu64,
                         value, waiter->value);
    if (status != HAUL_PENDING)
        hw_stream_hold_release(wait->agent, &wait->hold, status, hw_error());
    return status != HAUL_PENDING;
}

static void end_stream(struct hw_counter_waiter *waiter)
{
    free(waiter);
}

int hw_stream_wait_counter(struct hw_agent *agent, const struct haul_hold_params *params,
                           int64_t timeout_ns)
{
    struct stream_wait *wait = new_wait(agent, NULL, (uintptr_t)params->counter);

    if (!wait)
        return hw_no_memory("a stream's wait");
    wait->waiter = (struct hw_counter_waiter){poll_stream, end_stream, .value = params->value};

    int status = hw_counter_waiter_open(agent, params->counter, &wait->waiter);

    if (status)
        return abandon(wait, status);
    status = hw_stream_hold_begin(agent, &wait->hold, params, hw_time_after(hw_now(), timeout_ns));
    if (status) {
        hw_counter_waiter_close(&wait->waiter);
        return abandon(wait, status);
    }
    hw_counter_waiter_start(agent, &wait->waiter);
    return HAUL_OK;
}
