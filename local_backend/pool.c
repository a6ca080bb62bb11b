#include "local_backend/pool.h"

#include <stdio.h>

#include "plugin/base/sys.h"
#include "plugin/engine/cut.h"

/* With the job's owner that makes eight, which fill the memory channels of most sockets. */
#define MAX_AUTO_THREADS 7
/* Bridges the gap between two batches of a transfer. */
#define LINGER_NS (50 * HW_US)

struct hw_cursor local_job_cut(struct local_job *job)
{
    uint64_t segments;

    return hw_cursor_cut(&job->rest, job->slice_bytes, job->slice_segments, &segments);
}

static void unlist(struct local_pool *pool, struct local_job *job)
{
    TAILQ_REMOVE(&pool->jobs, job, link);
    if (TAILQ_EMPTY(&pool->jobs))
        atomic_store_explicit(&pool->has_jobs, false, memory_order_relaxed);
}

static void fail(struct local_pool *pool, struct local_job *job, int status, const char *error)
{
    if (job->rest.left)
        unlist(pool, job);
    job->rest.left = 0;
    if (!job->status) {
        job->status = status;
        snprintf(job->error, sizeof(job->error), "%s", error);
    }
}

/* Drops the lock while it copies. The job moves to the back, so that jobs share the threads. */
static void run_slice(struct local_pool *pool, struct local_job *job)
{
    struct hw_cursor slice = local_job_cut(job);

    if (!job->rest.left) {
        unlist(pool, job);
    } else if (TAILQ_NEXT(job, link)) {
        TAILQ_REMOVE(&pool->jobs, job, link);
        TAILQ_INSERT_TAIL(&pool->jobs, job, link);
    }
    job->running++;
    pthread_mutex_unlock(&pool->lock);

    int status = job->run(job, slice);

    pthread_mutex_lock(&pool->lock);
    job->running--;
    if (status)
        fail(pool, job, status, hw_error());
}

static void wait_for_job(struct local_pool *pool)
{
    int64_t end = hw_now() + LINGER_NS;

    pthread_mutex_unlock(&pool->lock);
    while (!atomic_load_explicit(&pool->has_jobs, memory_order_relaxed) && hw_now() < end)
        hw_cpu_relax();
    pthread_mutex_lock(&pool->lock);
    while (TAILQ_EMPTY(&pool->jobs) && !pool->stopping)
        pthread_cond_wait(&pool->wake, &pool->lock);
}

static void *work(void *arg)
{
    struct local_pool *pool = arg;

    /* The thread that happened to start this one may be pinned to one CPU. */
    if (CPU_COUNT(&pool->cpus))
        sched_setaffinity(0, sizeof(pool->cpus), &pool->cpus);
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct local_job *job = TAILQ_FIRST(&pool->jobs);

        if (!job) {
            wait_for_job(pool);
            continue;
        }
        run_slice(pool, job);
        /* Under the lock: once the owner sees the end, it may free the connection. */
        if (!job->rest.left && !job->running)
            hw_conn_wake(job->conn);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

void local_pool_init(struct local_pool *pool, int size)
{
    /* Half of the CPUs, the owner's included; the others are for the peer and the application. */
    unsigned half = hw_cpu_count() / 2;

    *pool = (struct local_pool){
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .wake = PTHREAD_COND_INITIALIZER,
        .size =
            size >= 0 ? (unsigned)size : (unsigned)hw_min(half ? half - 1 : 0, MAX_AUTO_THREADS),
    };
    TAILQ_INIT(&pool->jobs);
    if (sched_getaffinity(0, sizeof(pool->cpus), &pool->cpus))
        CPU_ZERO(&pool->cpus);
}

void local_pool_destroy(struct local_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
}

static void start_threads(struct local_pool *pool, unsigned count)
{
    for (; pool->started < count; pool->started++) {
        if (hw_thread_start(&pool->threads[pool->started], "haulway-copy", work, pool)) {
            if (!pool->warned)
                hw_log(HAUL_LOG_WARN, "large copies will be slower: %s", hw_error());
            pool->warned = true;
            return;
        }
    }
}

void local_pool_submit(struct local_pool *pool, struct local_job *job, unsigned helpers)
{
    helpers = (unsigned)hw_min(helpers, pool->size);
    job->status = HAUL_OK;
    pthread_mutex_lock(&pool->lock);
    start_threads(pool, helpers);
    TAILQ_INSERT_TAIL(&pool->jobs, job, link);
    atomic_store_explicit(&pool->has_jobs, true, memory_order_relaxed);
    pthread_mutex_unlock(&pool->lock);
    if (helpers == pool->size)
        pthread_cond_broadcast(&pool->wake);
    else
        while (helpers--)
            pthread_cond_signal(&pool->wake);
}

bool local_pool_help(struct local_pool *pool, struct local_job *job)
{
    pthread_mutex_lock(&pool->lock);

    bool any = job->rest.left;

    if (any)
        run_slice(pool, job);
    pthread_mutex_unlock(&pool->lock);
    return any;
}

void local_pool_cancel(struct local_pool *pool, struct local_job *job)
{
    pthread_mutex_lock(&pool->lock);
    if (job->rest.left)
        fail(pool, job, HAUL_ECANCELED, "the copy was stopped");
    pthread_mutex_unlock(&pool->lock);
}

int local_pool_status(struct local_pool *pool, struct local_job *job)
{
    pthread_mutex_lock(&pool->lock);

    int status = job->rest.left || job->running ? HAUL_PENDING : job->status;

    pthread_mutex_unlock(&pool->lock);
    return status < 0 ? hw_fail(status, "%s", job->error) : status;
}

bool local_pool_waiting(struct local_pool *pool, struct local_job *job)
{
    pthread_mutex_lock(&pool->lock);

    bool waiting = !job->rest.left && job->running;

    pthread_mutex_unlock(&pool->lock);
    return waiting;
}
