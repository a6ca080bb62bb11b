/* Starts a work queue's threads, hands them its items, and stops them. */
#include "plugin/base/workqueue.h"

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

void hw_work_add(struct hw_workqueue *queue, struct hw_work *work, bool first)
{
    if (work->queued)
        return;
    work->queued = true;
    if (queue->delayed == work)
        queue->delayed = NULL;
    if (first)
        TAILQ_INSERT_HEAD(&queue->items, work, entry);
    else
        TAILQ_INSERT_TAIL(&queue->items, work, entry);
    queue->queued++;
}

void hw_work_add_after(struct hw_workqueue *queue, struct hw_work *work, int64_t delay_ns)
{
    queue->delayed = work;
    queue->delayed_until = hw_now() + delay_ns;
}

void hw_work_remove(struct hw_workqueue *queue, struct hw_work *work)
{
    TAILQ_REMOVE(&queue->items, work, entry);
    work->queued = false;
    queue->queued--;
}

/* Runs the first item. Returns false if there is none. */
static bool run_one(struct hw_workqueue *queue)
{
    if (queue->delayed && (queue->stopping || hw_now() >= queue->delayed_until))
        hw_work_add(queue, queue->delayed, false);

    struct hw_work *work = TAILQ_FIRST(&queue->items);

    if (!work)
        return false;
    hw_work_remove(queue, work);
    queue->busy++;
    work->run(queue, work);
    queue->busy--;
    pthread_cond_broadcast(&queue->returned);
    return true;
}

/* Spins and then sleeps until there may be work. Returns false if the thread is to exit. */
static bool wait_for_work(struct hw_workqueue *queue)
{
    int64_t now = hw_now();
    int error = 0;

    if (queue->stopping)
        return false;
    if (queue->spin_ns) {
        pthread_mutex_unlock(queue->lock);
        while (!atomic_load_explicit(&queue->queued, memory_order_relaxed) &&
               hw_now() < now + queue->spin_ns)
            hw_cpu_relax();
        pthread_mutex_lock(queue->lock);
    }
    if (queue->queued || queue->stopping)
        return true;

    int64_t until = queue->delayed ? queue->delayed_until : now + HW_SECOND;

    queue->asleep++;
    if (queue->delayed || (queue->shrinks && queue->threads > 1))
        error = pthread_cond_timedwait(&queue->wake, queue->lock,
                                       &(struct timespec){until / HW_SECOND, until % HW_SECOND});
    else
        pthread_cond_wait(&queue->wake, queue->lock);
    queue->asleep--;
    return !error || !queue->shrinks || queue->threads == 1 || queue->queued;
}

/* Joins the thread that exited last, and drops the lock. `self` takes that thread's place. */
static void unlock_and_join(struct hw_workqueue *queue, bool self)
{
    pthread_t exited = queue->exited;
    bool has_exited = queue->has_exited;

    queue->exited = pthread_self();
    queue->has_exited = self;
    pthread_mutex_unlock(queue->lock);
    if (has_exited)
        pthread_join(exited, NULL);
}

static void *run_thread(void *arg)
{
    struct hw_workqueue *queue = arg;

    /* The thread that happened to start this one may be pinned to one CPU. */
    if (CPU_COUNT(&queue->cpus))
        sched_setaffinity(0, sizeof(queue->cpus), &queue->cpus);
    pthread_mutex_lock(queue->lock);
    while (run_one(queue) || wait_for_work(queue))
        continue;
    queue->threads--;
    pthread_cond_broadcast(&queue->returned);
    unlock_and_join(queue, true);
    return NULL;
}

void hw_workqueue_init(struct hw_workqueue *queue, pthread_mutex_t *lock, const char *name,
                       unsigned max_threads)
{
    pthread_condattr_t monotonic;

    *queue = (struct hw_workqueue){.lock = lock,
                                   .name = name,
                                   .max_threads = max_threads,
                                   .items = TAILQ_HEAD_INITIALIZER(queue->items),
                                   .returned = PTHREAD_COND_INITIALIZER};
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->wake, &monotonic);
    if (sched_getaffinity(0, sizeof(queue->cpus), &queue->cpus))
        CPU_ZERO(&queue->cpus);
}

void hw_workqueue_wait(struct hw_workqueue *queue)
{
    pthread_cond_wait(&queue->returned, queue->lock);
}

void hw_workqueue_stop(struct hw_workqueue *queue)
{
    pthread_mutex_lock(queue->lock);
    queue->stopping = true;
    pthread_cond_broadcast(&queue->wake);
    while (queue->threads)
        hw_workqueue_wait(queue);
    while (run_one(queue))
        continue;
    queue->stopping = false;
    unlock_and_join(queue, false);
}

int hw_workqueue_wake(struct hw_workqueue *queue, unsigned count)
{
    for (unsigned i = queue->threads - queue->asleep; i < hw_min(count, queue->threads); i++)
        pthread_cond_signal(&queue->wake);
    for (pthread_t thread; queue->threads < hw_min(count, queue->max_threads); queue->threads++) {
        if (hw_thread_start(&thread, queue->name, run_thread, queue)) {
            if (!queue->warned)
                hw_log(HAUL_LOG_WARN, "background work will be slower: %s", hw_error());
            queue->warned = true;
            return queue->threads ? HAUL_OK : HAUL_ERESOURCE;
        }
    }
    return HAUL_OK;
}
