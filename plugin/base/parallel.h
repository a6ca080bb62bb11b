/*
 * Threads that share a short loop, such as a pass over a request's page numbers, with its caller.
 * The caller begins at once, and never waits for a thread to wake up. The threads start with the
 * first long loop, and sleep between loops.
 *
 * Unlike a work queue, this takes no lock, since the whole loop lasts only a few wake-ups' time. It
 * needs nothing of the library but cpus.c and thread.c, so the Python binding has it too.
 */
#ifndef HW_PARALLEL_H
#define HW_PARALLEL_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A piece should read about this many bytes, which takes a core some microseconds. */
#define HW_PARALLEL_PIECE (UINT64_C(64) << 10)
#define HW_PARALLEL_MAX_THREADS 16

typedef void (*hw_parallel_fn)(void *arg, uint32_t piece);

/* All zero is a valid state. */
struct hw_parallel {
    atomic_bool taken; /* by the one caller whose loop the threads serve; it owns what follows */
    unsigned width;    /* the most threads of a loop, with its caller; 0 for half of the CPUs */
    unsigned started;
    pthread_t threads[HW_PARALLEL_MAX_THREADS];
    hw_parallel_fn run;
    void *arg;
    atomic_uint left; /* pieces that nobody has begun; the threads sleep on it */
    atomic_uint unfinished;
    atomic_uint awake;
};

/*
 * Calls `run` once for each of `count` pieces, in any order and on several threads at once, and
 * returns when all calls have. `count` is below 2^31. A caller that finds the threads busy, or has
 * few pieces, runs them all itself. Thread-safe.
 */
void hw_parallel_run(struct hw_parallel *parallel, uint32_t count, hw_parallel_fn run, void *arg);

/*
 * Has the threads begin such a loop, while the caller does something else until hw_parallel_end().
 * Returns false, and begins nothing, where hw_parallel_run() would not use them. Thread-safe.
 */
bool hw_parallel_begin(struct hw_parallel *parallel, uint32_t count, hw_parallel_fn run, void *arg);

/* Takes part in the loop that the caller has begun, and returns when all its calls have. */
void hw_parallel_end(struct hw_parallel *parallel);

/* Ends the threads and waits for them. No loop may be running, nor begin afterwards. */
void hw_parallel_stop(struct hw_parallel *parallel);

#endif
