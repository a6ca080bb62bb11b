/* CUDA streams that wait for a transfer or a counter. */
#ifndef HW_STATE_STREAM_H
#define HW_STATE_STREAM_H

#include "notify/address.h"
#include "plugin/core/state/counter.h"
#include "plugin/core/state/delayed.h"
#include "plugin/core/state/watchdog.h"

struct hw_agent;

struct hw_stream_wait {
    LIST_ENTRY(hw_stream_wait) entry;
    struct hw_stream_hold hold;
    struct hw_counter counter;  /* its region is NULL if the stream waits for a transfer */
    uint64_t value;             /* that the counter must reach */
    struct hw_gpu_watch *watch; /* for a counter in GPU memory */
};

LIST_HEAD(hw_stream_waits, hw_stream_wait);

/*
 * An agent's streams that wait for a counter. Those that wait for a transfer are in its own list.
 */
struct hw_streams {
    pthread_mutex_t lock;
    struct hw_stream_waits waits;
    atomic_bool any; /* `waits` is not empty */
    bool stopped;
    int64_t polled_at;
    struct hw_watchdog watchdog;
    struct hw_delayed delayed;
};

void hw_streams_init(struct hw_streams *streams);
/*
 * Makes a wait read its counter. Call it before the stream is held: streams that come to wait
 * behind that one may leave no hardware queue for the first read.
 */
int hw_stream_wait_watch(struct hw_stream_wait *wait);
/* HAUL_PENDING while the counter is short of the goal. `*value` is as in hw_gpu_watch_poll(). */
int hw_stream_wait_look(const struct hw_stream_wait *wait, uint64_t *value);
/* False while the GPU may still read the counter. */
bool hw_stream_wait_unwatch(struct hw_stream_wait *wait);
/* Frees a wait whose stream is not held, and that is in no list. It may wait for the GPU. */
void hw_stream_wait_free(struct hw_stream_wait *wait);
/* Lets the stream go on, and then does the same. */
void hw_stream_wait_end(struct hw_agent *agent, struct hw_stream_wait *wait, int status,
                        const char *reason);
/* Ends the waits for a transfer that has ended with `status`. Needs that session's lock. */
void hw_streams_release(struct hw_agent *agent, struct hw_stream_waits *waits, int status,
                        const char *reason);

/* Ends the waits whose counter is reached, and sends delayed notifications. True if it did any. */
bool hw_streams_progress(struct hw_agent *agent, int64_t now);
/* For how many nanoseconds the loop may sleep before it must read the counters again. */
int64_t hw_streams_next_timeout(struct hw_agent *agent);
/* Cancels every wait, now and later. */
void hw_streams_stop(struct hw_agent *agent);

#endif
