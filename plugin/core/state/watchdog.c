/* The thread that releases held streams when the loop cannot. */
#include "plugin/core/state/watchdog.h"

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/core/state/agent.h"
#include "plugin/gpu/gpu.h"

/* After a hold's own deadline, the loop has this long to release it with a better reason. */
#define GRACE HW_SECOND

static void release_locked(struct hw_agent *agent, struct hw_stream_hold *hold, int status,
                           const char *reason)
{
    LIST_REMOVE(hold, entry);
    if (hold->fn)
        hold->fn(status, status ? reason : "", hold->arg);
    if (status) {
        hw_log(HAUL_LOG_ERROR, "a held CUDA stream goes on without its data: %s", reason);
        hw_event_set_status(hold->failure, status, reason);
        hw_events_push(agent, hold->failure);
    } else {
        hw_event_free(hold->failure);
    }
    hw_gpu_hold_release(hold->hold, status);
    hold->released = true;
}

static void inspect(struct hw_agent *agent, struct hw_stream_hold *hold, int64_t now)
{
    if (hw_gpu_hold_stalled_ns(hold->hold, now) > agent->config.timeout_ns)
        release_locked(
            agent, hold, HAUL_ETIMEDOUT,
            "the GPU takes no work while this stream waits: did the program call cudaFree(), "
            "launch a kernel for the first time, copy to pageable memory, or make many streams "
            "wait for this one?");
    else if (now - GRACE > hold->deadline)
        release_locked(agent, hold, HAUL_ETIMEDOUT,
                       "the timeout passed while the agent made no progress");
}

static void *watch(void *arg)
{
    struct hw_agent *agent = arg;
    struct hw_watchdog *watchdog = &agent->watchdog;
    struct hw_stream_hold *next;

    pthread_mutex_lock(&watchdog->lock);
    while (!watchdog->stopped) {
        for (struct hw_stream_hold *hold = LIST_FIRST(&watchdog->holds); hold; hold = next) {
            next = LIST_NEXT(hold, entry);
            inspect(agent, hold, hw_now());
        }
        watchdog->dormant = LIST_EMPTY(&watchdog->holds);

        int64_t poll_interval = watchdog->dormant ? INT64_MAX : agent->loop.tick_ns;
        unsigned wakes = watchdog->wakes;

        pthread_mutex_unlock(&watchdog->lock);
        hw_futex_wait(&watchdog->wakes, wakes, poll_interval);
        pthread_mutex_lock(&watchdog->lock);
    }
    pthread_mutex_unlock(&watchdog->lock);
    return NULL;
}

static void wake_thread(struct hw_watchdog *watchdog)
{
    watchdog->wakes++;
    hw_futex_wake(&watchdog->wakes);
}

void hw_watchdog_stop(struct hw_agent *agent)
{
    struct hw_watchdog *watchdog = &agent->watchdog;

    pthread_mutex_lock(&watchdog->lock);
    bool running = watchdog->running;

    watchdog->running = false;
    watchdog->stopped = true;
    while (!LIST_EMPTY(&watchdog->holds))
        release_locked(agent, LIST_FIRST(&watchdog->holds), HAUL_ECANCELED,
                       "the agent was destroyed");
    pthread_mutex_unlock(&watchdog->lock);
    if (running) {
        wake_thread(watchdog);
        pthread_join(watchdog->thread, NULL);
    }
}

static int add_hold(struct hw_agent *agent, struct hw_stream_hold *hold)
{
    struct hw_watchdog *watchdog = &agent->watchdog;
    int status = HAUL_OK;

    pthread_mutex_lock(&watchdog->lock);
    if (watchdog->stopped)
        status = hw_fail(HAUL_ESTATE, "the agent is being destroyed");
    else if (!watchdog->running)
        status = hw_thread_start(&watchdog->thread, "haulway-watch", watch, agent);
    if (!status) {
        watchdog->running = true;
        LIST_INSERT_HEAD(&watchdog->holds, hold, entry);
        if (watchdog->dormant)
            wake_thread(watchdog);
        watchdog->dormant = false;
    }
    pthread_mutex_unlock(&watchdog->lock);
    return status;
}

bool hw_watchdog_has_holds(struct hw_agent *agent)
{
    struct hw_watchdog *watchdog = &agent->watchdog;

    pthread_mutex_lock(&watchdog->lock);
    bool any = !LIST_EMPTY(&watchdog->holds);

    pthread_mutex_unlock(&watchdog->lock);
    return any;
}

int hw_stream_hold_begin(struct hw_agent *agent, struct hw_stream_hold *hold,
                         const struct haul_hold_params *params, int64_t deadline)
{
    *hold = (struct hw_stream_hold){
        .failure = hold->failure, .fn = params->fn, .arg = params->arg, .deadline = deadline};

    int status = hw_gpu_hold_stream(params->flags & HAUL_HOLD_DEVICE ? params->device : -1,
                                    params->stream, &hold->hold);

    if (status)
        return status;
    status = add_hold(agent, hold);
    if (status)
        hw_gpu_hold_release(hold->hold, false);
    return status;
}

void hw_stream_hold_release(struct hw_agent *agent, struct hw_stream_hold *hold, int status,
                            const char *reason)
{
    struct hw_watchdog *watchdog = &agent->watchdog;

    pthread_mutex_lock(&watchdog->lock);
    if (!hold->released)
        release_locked(agent, hold, status, reason);
    pthread_mutex_unlock(&watchdog->lock);
}
