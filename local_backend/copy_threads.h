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
    struct hw_cursor rest; /* from here on: under the threads' lock once it is submitted */
    unsigned running;      /* slices that are being copied */
    int status;            /* the first failure */
    char error[256];
    struct hw_work work; /* queued while `rest` is not empty */
};

struct local_threads {
    pthread_mutex_t lock;
    struct hw_workqueue queue;
};

/* A negative `size` follows the CPU count. */
void local_threads_init(struct local_threads *threads, int size);
void local_threads_destroy(struct local_threads *threads);

/* Takes the next slice off job->rest. */
struct hw_cursor local_job_cut(struct local_job *job);

/* Hands a job over, and wakes up to `helpers` threads. `job->rest` must not be empty. */
void local_threads_submit(struct local_threads *threads, struct local_job *job, unsigned helpers);
/* Copies one slice on the calling thread. False if none was left. */
bool local_threads_help(struct local_threads *threads, struct local_job *job);
/* Drops the slices that have not started; if there were any, the job ends with HAUL_ECANCELED. */
void local_threads_cancel(struct local_threads *threads, struct local_job *job);
/* HAUL_PENDING while a slice is left or runs. After any other status no thread touches the job. */
int local_threads_status(struct local_threads *threads, struct local_job *job);
/* Whether all that is left of the job runs on the threads, which will wake its connection. */
bool local_threads_waiting(struct local_threads *threads, struct local_job *job);

#endif
