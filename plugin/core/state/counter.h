/* The agent's own 64-bit counters, which peers' signals change, and what waits for them. */
#ifndef HW_STATE_COUNTER_H
#define HW_STATE_COUNTER_H

#include "plugin/core/state/loop_state.h"

struct hw_region;

/* A counter. It holds a reference to its region from hw_counter_open() to hw_counter_close(). */
struct hw_counter {
    struct hw_region *region;
    uint64_t address;
};

/* A held CUDA stream or a cue's round, for which the loop polls a counter. */
struct hw_counter_waiter {
    /* Looks at the counter with hw_counter_waiter_test(). Returns true once the wait is over. */
    bool (*poll)(struct hw_counter_waiter *waiter, int64_t now);
    /* Frees the waiter. It is called after that, once the GPU has finished its last read. */
    void (*end)(struct hw_counter_waiter *waiter);
    bool busy_polls; /* the loop spins for it, where for the others it may sleep */
    struct hw_counter counter;
    uint64_t value; /* that the counter must reach */

    struct hw_gpu_watch *gpu_watch; /* reads a counter in GPU memory */
    int64_t polled_at;
    bool is_over;
    LIST_ENTRY(hw_counter_waiter) entry;
};

struct hw_counter_waiters {
    struct hw_poller poller;
    pthread_mutex_t lock; /* it is held while a waiter's functions run */
    LIST_HEAD(, hw_counter_waiter) list;
    bool stopped;
};

/* Finds the region of the counter at `address`. Fails if it is misaligned, or lies in none. */
int hw_counter_open(struct hw_agent *agent, const void *address, struct hw_counter *counter);

/* Drops the counter's reference to its region. */
void hw_counter_close(struct hw_counter *counter);

/*
 * Reads the counter, and waits for the GPU if it lies there. Takes the region's lock. Fails with
 * HAUL_EREVOKED if the region is closed.
 */
int hw_counter_read(const struct hw_counter *counter, uint64_t *value);

/*
 * Opens a waiter's counter, and has the GPU start to read it if it lies there. Call it before the
 * stream is held: streams that come to wait behind that one may leave no hardware queue for the
 * first read. After a failure there is nothing to close.
 */
int hw_counter_waiter_open(struct hw_agent *agent, const void *address,
                           struct hw_counter_waiter *waiter);

/* Closes a waiter that the loop does not have. It may wait for the GPU to finish a read. */
void hw_counter_waiter_close(struct hw_counter_waiter *waiter);

/*
 * Hands an open waiter to the loop, which closes and ends it. Once the agent has stopped, that
 * happens at once. Takes the waiters' lock.
 */
void hw_counter_waiter_start(struct hw_agent *agent, struct hw_counter_waiter *waiter);

/*
 * Returns HAUL_OK if the counter has reached the waiter's value, HAUL_PENDING if not, or an error.
 * `*value` is as in hw_gpu_watch_poll().
 */
int hw_counter_waiter_test(const struct hw_counter_waiter *waiter, uint64_t *value);

/* The hw_poll_fn that polls all waiters. Returns true if one ended, or the loop is to spin. */
bool hw_counter_waiters_poll(struct hw_agent *agent, int64_t now, int64_t *due);

/* Ends all waiters, now and later. The loop has stopped, and no stream is held any more. */
void hw_counter_waiters_stop(struct hw_agent *agent);

#endif
