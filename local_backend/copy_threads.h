/*
 * Threads that help with large copies. A job is cut into slices, which the threads and the job's
 * owner (the thread that drives the lane) take in turn. So a job ends even if no thread ever runs.
 * The threads start with the first job and sleep between jobs.
 */
#ifndef LOCAL_COPY_THREADS_H
#define LOCAL_COPY_THREADS_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "plugin/base/error.h"
#include "plugin/base/workqueue.h"
#include "plugin/engine/engine.h"

struct local_job {
    /* Copies one slice. Runs on several threads at once. */
    int (*run)(struct local_job *job, struct hw_cursor slice);
    struct hw_conn *conn; /* is woken when a thread ends the last slice */
    uint64_t slice_bytes;
    uint64_t slice_segments;
    struct hw_cursor rest; /* this and the fields below: under the threads' lock once submitted */
    unsigned running;      /* slices that are being copied */
    int status;            /* the first failure */
    char error[256];
    struct hw_work work; /* queued while `rest` is not empty */
};

struct local_threads {
    pthread_mutex_t lock;
    struct hw_workqueue queue;
};

/*
 * Sets up a pool of at most `size` threads, none of which starts yet. A negative `size` follows the
 * CPU count.
 */
void local_threads_init(struct local_threads *threads, int size);

/* Stops the threads and waits for them. No job may be left. */
void local_threads_destroy(struct local_threads *threads);

/*
 * Returns the next slice, and takes it off `job->rest`. Once the job is submitted, the caller holds
 * the threads' lock.
 */
struct hw_cursor local_job_cut(struct local_job *job);

/*
 * Queues a job, whose `rest` must not be empty, and wakes up to `helpers` threads. Takes the
 * threads' lock.
 */
void local_threads_submit(struct local_threads *threads, struct local_job *job, unsigned helpers);

/*
 * Copies one slice of the job on the calling thread. Takes the threads' lock. Returns false if none
 * was left.
 */
bool local_threads_help(struct local_threads *threads, struct local_job *job);

/*
 * Drops the slices that have not started. If there were any, the job ends with HAUL_ECANCELED.
 * Takes the threads' lock.
 */
void local_threads_cancel(struct local_threads *threads, struct local_job *job);

/*
 * Returns HAUL_PENDING while a slice is left or running, and then the job's status. After that no
 * thread touches the job. Takes the threads' lock.
 */
int local_threads_status(struct local_threads *threads, struct local_job *job);

/*
 * Returns true if all remaining slices are running on the threads, which will wake the job's
 * connection. Takes the threads' lock.
 */
bool local_threads_waiting(struct local_threads *threads, struct local_job *job);

#endif
