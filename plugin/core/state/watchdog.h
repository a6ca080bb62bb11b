/*
 * A hold keeps one of the program's CUDA streams waiting. A call such as cudaFree() waits for that
 * stream and locks the library out of the driver meanwhile, so the loop may never get to release
 * the hold. The watchdog, a thread that makes no CUDA call and takes no session's lock, then does.
 */
#ifndef HW_STATE_WATCHDOG_H
#define HW_STATE_WATCHDOG_H

#include "plugin/core/state/event.h"

struct hw_agent;

struct hw_stream_hold {
    LIST_ENTRY(hw_stream_hold) entry;
    struct hw_gpu_hold *hold;
    /* the event for a failure, made beforehand so that it cannot be lost */
    struct hw_event *failure;
    haul_done_fn fn; /* the program's, or NULL */
    void *arg;
    int64_t deadline;
    atomic_bool released;
};

struct hw_watchdog {
    pthread_mutex_t lock;
    LIST_HEAD(, hw_stream_hold) holds;
    pthread_t thread;
    bool running;
    bool dormant; /* it sleeps until there is a hold */
    bool stopped;
    atomic_uint wakes; /* the futex on which the thread sleeps */
};

/*
 * Releases the holds that are left with HAUL_ECANCELED, refuses later ones, and ends the thread.
 * Takes the watchdog's lock.
 */
void hw_watchdog_stop(struct hw_agent *agent);

/* Returns whether the agent holds any stream. Takes the watchdog's lock. */
bool hw_watchdog_has_holds(struct hw_agent *agent);

/*
 * Holds the CUDA stream that `params` names until hw_stream_hold_release(). The caller has set
 * `hold->failure`, which the hold owns after success. The caller holds no session's lock. Returns
 * HAUL_OK or an error.
 */
int hw_stream_hold_begin(struct hw_agent *agent, struct hw_stream_hold *hold,
                         const struct haul_hold_params *params, int64_t deadline);

/*
 * Lets the stream go on, after queueing the failure's event unless `status` is HAUL_OK. It does
 * nothing if the watchdog has released the hold already. Takes the watchdog's lock.
 */
void hw_stream_hold_release(struct hw_agent *agent, struct hw_stream_hold *hold, int status,
                            const char *reason);

#endif
