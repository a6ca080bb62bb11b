/* The thread that lifts barriers when the loop cannot. */
#include "plugin/core/state/watchdog.h"

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/core/state/agent.h"
#include "plugin/gpu/gpu.h"

/* After a barrier's own deadline, the loop has this long to lift it with a better reason. */
#define GRACE HW_SECOND

static void lift(struct hw_agent *agent, struct hw_barrier *barrier, int status, const char *reason)
{
    LIST_REMOVE(barrier, entry);
    if (barrier->fn)
        barrier->fn(status, status ? reason : "", barrier->arg);
    if (status) {
        hw_log(HAUL_LOG_ERROR, "a held CUDA stream goes on without its data: %s", reason);
        hw_event_set_status(barrier->failure, status, reason);
        hw_events_push(agent, barrier->failure);
    } else {
        hw_event_free(barrier->failure);
    }
    hw_gpu_hold_release(barrier->hold, status);
    barrier->lifted = true;
}

static void inspect(struct hw_agent *agent, struct hw_barrier *barrier, int64_t now)
{
    if (hw_gpu_hold_stalled_ns(barrier->hold, now) > agent->config.timeout_ns)
        lift(agent, barrier, HAUL_ETIMEDOUT,
             "the GPU takes no work while this stream waits: did the program call cudaFree(), "
             "launch a kernel for the first time, copy to pageable memory, or make many streams "
             "wait for this one?");
    else if (now - GRACE > barrier->deadline)
        lift(agent, barrier, HAUL_ETIMEDOUT, "the timeout passed while the agent made no progress");
}

static void *watch(void *arg)
{
    struct hw_agent *agent = arg;
    struct hw_watchdog *watchdog = &agent->streams.watchdog;
    struct hw_barrier *next;

    pthread_mutex_lock(&watchdog->lock);
    while (!watchdog->stopped) {
        for (struct hw_barrier *barrier = LIST_FIRST(&watchdog->barriers); barrier;
             barrier = next) {
            next = LIST_NEXT(barrier, entry);
            inspect(agent, barrier, hw_now());
        }
        watchdog->dormant = LIST_EMPTY(&watchdog->barriers);

        int64_t nap = watchdog->dormant ? INT64_MAX : agent->loop.tick_ns;
        unsigned calls = watchdog->calls;

        pthread_mutex_unlock(&watchdog->lock);
        hw_futex_wait(&watchdog->calls, calls, nap);
        pthread_mutex_lock(&watchdog->lock);
    }
    pthread_mutex_unlock(&watchdog->lock);
    return NULL;
}

static void call(struct hw_watchdog *watchdog)
{
    watchdog->calls++;
    hw_futex_wake(&watchdog->calls);
}

void hw_watchdog_init(struct hw_watchdog *watchdog)
{
    pthread_mutex_init(&watchdog->lock, NULL);
}

void hw_watchdog_stop(struct hw_agent *agent)
{
    struct hw_watchdog *watchdog = &agent->streams.watchdog;

    pthread_mutex_lock(&watchdog->lock);
    bool running = watchdog->running;

    watchdog->running = false;
    watchdog->stopped = true;
    while (!LIST_EMPTY(&watchdog->barriers))
        lift(agent, LIST_FIRST(&watchdog->barriers), HAUL_ECANCELED, "the agent was destroyed");
    pthread_mutex_unlock(&watchdog->lock);
    if (running) {
        call(watchdog);
        pthread_join(watchdog->thread, NULL);
    }
}

static int enlist(struct hw_agent *agent, struct hw_barrier *barrier)
{
    struct hw_watchdog *watchdog = &agent->streams.watchdog;
    int status = HAUL_OK;

    pthread_mutex_lock(&watchdog->lock);
    if (watchdog->stopped)
        status = hw_fail(HAUL_ESTATE, "the agent is being destroyed");
    else if (!watchdog->running)
        status = hw_thread_start(&watchdog->thread, "haulway-watch", watch, agent);
    if (!status) {
        watchdog->running = true;
        LIST_INSERT_HEAD(&watchdog->barriers, barrier, entry);
        if (watchdog->dormant)
            call(watchdog);
        watchdog->dormant = false;
    }
    pthread_mutex_unlock(&watchdog->lock);
    return status;
}

bool hw_watchdog_has_barriers(struct hw_agent *agent)
{
    struct hw_watchdog *watchdog = &agent->streams.watchdog;

    pthread_mutex_lock(&watchdog->lock);
    bool any = !LIST_EMPTY(&watchdog->barriers);

    pthread_mutex_unlock(&watchdog->lock);
    return any;
}

int hw_barrier_place(struct hw_agent *agent, struct hw_barrier *barrier,
                     const struct haul_hold_params *params, struct hw_event *failure,
                     int64_t deadline)
{
    *barrier = (struct hw_barrier){
        .failure = failure, .fn = params->fn, .arg = params->arg, .deadline = deadline};

    int status = hw_gpu_hold_stream(params->flags & HAUL_HOLD_DEVICE ? params->device : -1,
                                    params->stream, &barrier->hold);

    if (status)
        return status;
    status = enlist(agent, barrier);
    if (status)
        hw_gpu_hold_release(barrier->hold, false);
    return status;
}

void hw_barrier_lift(struct hw_agent *agent, struct hw_barrier *barrier, int status,
                     const char *reason)
{
    struct hw_watchdog *watchdog = &agent->streams.watchdog;

    pthread_mutex_lock(&watchdog->lock);
    if (!barrier->lifted)
        lift(agent, barrier, status, reason);
    pthread_mutex_unlock(&watchdog->lock);
}
