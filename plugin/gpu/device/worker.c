/* Runs slow driver calls on one thread, and holds back those that stall for a while. */
#include "plugin/gpu/device/worker.h"

#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"

#define LOOK_GAP (50 * HW_MS)
#define PAUSE (500 * HW_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
/* Holds the tasks that do not stall, and `stalling_work`, which runs the others. */
static struct hw_workqueue queue;
/* The tasks that stall, for each GPU, oldest first. A list is set up when it is found empty. */
static TAILQ_HEAD(, hw_work) stalling[HW_GPU_MAX_DEVICES];
static int64_t longest_delay = INT64_MAX;
/* A bit for each GPU with a task that has waited that long. All its tasks then share one stall. */
static _Atomic uint64_t overdue;
static int64_t pause_end; /* until then no stream may begin to wait */
static int64_t pause_gap; /* from there to the next pause */
static atomic_uint waiting_streams;
static atomic_uint steps;
static bool stalled;

/* Drops the lock while it looks at the GPU. */
static bool is_due(const struct hw_gpu_task *task)
{
    uint64_t gpu = UINT64_C(1) << task->stalls->ordinal;

    if (hw_now() - task->since >= longest_delay)
        overdue |= gpu;
    if (overdue & gpu)
        return true;
    pthread_mutex_unlock(&lock);

    bool idle = hw_gpu_is_idle(task->stalls);

    pthread_mutex_lock(&lock);
    return idle;
}

/*
 * Waits that overlap would put an overdue task off for ever, so new ones pause until the old ones
 * have ended. An old one may depend on the thread that pauses, so a pause has a limit, and each
 * that reaches it puts the next one further off.
 */
static void plan_pause(void)
{
    int64_t now = hw_now();

    if (!overdue && pause_end) {
        pause_end = pause_gap = 0;
        pthread_cond_broadcast(&changed);
    } else if (overdue && now >= pause_end + pause_gap) {
        pause_end = now + PAUSE;
        pause_gap = pause_gap ? 2 * pause_gap : PAUSE;
    }
}

static void run_task(struct hw_workqueue *unused, struct hw_work *work)
{
    struct hw_gpu_task *task = HW_CONTAINER(work, struct hw_gpu_task, work);

    stalled = task->stalls;
    pthread_mutex_unlock(&lock);
    task->run(task);
    pthread_mutex_lock(&lock);
    steps++;
    stalled = false;
    pthread_cond_broadcast(&changed);
}

/* Runs one stalling task that is due, unless other tasks wait. Comes back while any is left. */
static void run_stalling(struct hw_workqueue *unused, struct hw_work *self)
{
    struct hw_work *due = NULL;
    bool waiting = false;

    for (size_t i = 0; i < HW_COUNT(stalling) && !due && !queue.queued; i++) {
        struct hw_work *first = TAILQ_FIRST(&stalling[i]);

        if (!first) {
            overdue &= ~(UINT64_C(1) << i);
        } else if ((queue.stopping ||
                    (is_due(HW_CONTAINER(first, struct hw_gpu_task, work)) && !waiting_streams)) &&
                   !queue.queued) {
            due = first;
            TAILQ_REMOVE(&stalling[i], due, entry);
        }
        waiting |= first != NULL;
    }
    plan_pause();
    if (due)
        run_task(&queue, due);
    if (due || queue.queued)
        hw_work_add(&queue, self, false);
    else if (waiting)
        hw_work_add_after(&queue, self, LOOK_GAP);
}

static struct hw_work stalling_work = {run_stalling};

int hw_gpu_worker_start(void)
{
    pthread_mutex_lock(&lock);
    if (!queue.lock)
        hw_workqueue_init(&queue, &lock, "haulway-gpu", 1);

    int status = hw_workqueue_wake(&queue, 1);

    pthread_mutex_unlock(&lock);
    return status;
}

void hw_gpu_worker_stop(void)
{
    pthread_mutex_lock(&lock);
    longest_delay = INT64_MAX;
    pthread_mutex_unlock(&lock);
    if (queue.lock)
        hw_workqueue_stop(&queue);
}

void hw_gpu_worker_submit(struct hw_gpu_task *task)
{
    if (!task->since)
        task->since = hw_now();
    task->work.run = run_task;
    pthread_mutex_lock(&lock);
    if (task->stalls) {
        if (TAILQ_EMPTY(&stalling[task->stalls->ordinal]))
            TAILQ_INIT(&stalling[task->stalls->ordinal]);
        TAILQ_INSERT_TAIL(&stalling[task->stalls->ordinal], &task->work, entry);
        hw_work_add(&queue, &stalling_work, false);
    } else {
        hw_work_add(&queue, &task->work, false);
    }
    hw_workqueue_wake(&queue, queue.threads);
    pthread_mutex_unlock(&lock);
}

unsigned hw_gpu_worker_steps(void)
{
    return steps;
}

void hw_gpu_limit_unmap_delay(int64_t delay_ns)
{
    pthread_mutex_lock(&lock);
    longest_delay = (int64_t)hw_min((uint64_t)longest_delay, (uint64_t)delay_ns);
    pthread_mutex_unlock(&lock);
}

void hw_gpu_stream_wait_begin(void)
{
    pthread_mutex_lock(&lock);
    while (hw_now() < pause_end) {
        struct timespec until;

        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + LOOK_GAP) / HW_SECOND;
        until.tv_nsec = (until.tv_nsec + LOOK_GAP) % HW_SECOND;
        pthread_cond_timedwait(&changed, &lock, &until);
    }
    atomic_fetch_add(&waiting_streams, 1);
    while (stalled)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

void hw_gpu_stream_wait_end(void)
{
    if (atomic_fetch_sub(&waiting_streams, 1) > 1 || !overdue)
        return;
    pthread_mutex_lock(&lock);
    hw_work_add(&queue, &stalling_work, false);
    hw_workqueue_wake(&queue, queue.threads);
    pthread_mutex_unlock(&lock);
}

bool hw_gpu_any_stream_waits(void)
{
    return atomic_load(&waiting_streams);
}
