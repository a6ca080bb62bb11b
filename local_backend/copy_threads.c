/* Deals the slices of jobs out to the copy threads. */
#include "local_backend/copy_threads.h"

#include <stdio.h>

#include "plugin/base/cpus.h"
#include "plugin/base/sys.h"
#include "plugin/engine/cut.h"

/* With the job's owner that makes eight, which use up the memory bandwidth of most CPU sockets. */
#define MAX_AUTO_THREADS 7
/* An idle thread polls this long before it sleeps, which bridges the gap between two batches. */
#define SPIN_NS (50 * HW_US)

struct hw_cursor local_job_cut(struct local_job *job)
{
    uint64_t segments;

    return hw_cursor_cut(&job->rest, job->slice_bytes, job->slice_segments, &segments);
}

static void fail(struct local_threads *threads, struct local_job *job, int status,
                 const char *error)
{
    if (job->rest.left)
        hw_work_remove(&threads->queue, &job->work);
    job->rest.left = 0;
    if (!job->status) {
        job->status = status;
        snprintf(job->error, sizeof(job->error), "%s", error);
    }
}

/*
 * Copies one slice of a job that was taken off the queue. The rest goes to the queue's end, so that
 * jobs take turns. The caller holds the lock, which this drops while it copies.
 */
static void run_slice(struct local_threads *threads, struct local_job *job)
{
    struct hw_cursor slice = local_job_cut(job);

    if (job->rest.left)
        hw_work_add(&threads->queue, &job->work, false);
    job->running++;
    pthread_mutex_unlock(&threads->lock);

    int status = job->run(job, slice);

    pthread_mutex_lock(&threads->lock);
    job->running--;
    if (status)
        fail(threads, job, status, hw_error());
}

static void work(struct hw_workqueue *queue, struct hw_work *item)
{
    struct local_job *job = HW_CONTAINER(item, struct local_job, work);

    run_slice(HW_CONTAINER(queue, struct local_threads, queue), job);
    /* Wake it with the lock held: once the owner sees the end, it may free the connection. */
    if (!job->rest.left && !job->running)
        hw_conn_wake(job->conn);
}

void local_threads_init(struct local_threads *threads, int size)
{
    /* Half of the CPUs, the owner's included; the others are for the peer and the application. */
    unsigned half = hw_cpu_count() / 2;
    unsigned automatic = (unsigned)hw_min(half ? half - 1 : 0, MAX_AUTO_THREADS);

    threads->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    hw_workqueue_init(&threads->queue, &threads->lock, "haulway-copy",
                      size >= 0 ? (unsigned)size : automatic);
    threads->queue.spin_ns = SPIN_NS;
}

void local_threads_destroy(struct local_threads *threads)
{
    hw_workqueue_stop(&threads->queue);
}

void local_threads_submit(struct local_threads *threads, struct local_job *job, unsigned helpers)
{
    struct hw_workqueue *queue = &threads->queue;

    job->status = HAUL_OK;
    job->work.run = work;
    pthread_mutex_lock(&threads->lock);
    hw_work_add(queue, &job->work, false);
    /* Threads that are busy with other jobs do not count, but are no reason to start more. */
    hw_workqueue_wake(queue, hw_max(helpers, hw_min(queue->busy + helpers, queue->threads)));
    pthread_mutex_unlock(&threads->lock);
}

bool local_threads_help(struct local_threads *threads, struct local_job *job)
{
    pthread_mutex_lock(&threads->lock);

    bool any = job->rest.left;

    if (any) {
        hw_work_remove(&threads->queue, &job->work);
        run_slice(threads, job);
    }
    pthread_mutex_unlock(&threads->lock);
    return any;
}

void local_threads_cancel(struct local_threads *threads, struct local_job *job)
{
    pthread_mutex_lock(&threads->lock);
    if (job->rest.left)
        fail(threads, job, HAUL_ECANCELED, "the copy was stopped");
    pthread_mutex_unlock(&threads->lock);
}

int local_threads_status(struct local_threads *threads, struct local_job *job)
{
    pthread_mutex_lock(&threads->lock);

    int status = job->rest.left || job->running ? HAUL_PENDING : job->status;

    pthread_mutex_unlock(&threads->lock);
    return status < 0 ? hw_fail(status, "%s", job->error) : status;
}

bool local_threads_waiting(struct local_threads *threads, struct local_job *job)
{
    pthread_mutex_lock(&threads->lock);

    bool waiting = !job->rest.left && job->running;

    pthread_mutex_unlock(&threads->lock);
    return waiting;
}
