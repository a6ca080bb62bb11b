/* Runs slow driver calls on one thread, and holds back those that stall for a while. */
#include "plugin/gpu/device/worker.h"

#include "plugin/base/sys.h"
#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"

#define LOOK_GAP (50 * HW_MS)
#define PAUSE (500 * HW_MS)

STAILQ_HEAD(task_list, hw_gpu_task);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct task_list quick = STAILQ_HEAD_INITIALIZER(quick);
/* For each GPU, oldest first. A list is set up when it is found empty. */
static struct task_list stalling[HW_GPU_MAX_DEVICES];
static int64_t longest_delay = INT64_MAX;
/* A bit for each GPU with a task that has waited that long. All its tasks then share one stall. */
static _Atomic uint64_t overdue;
static int64_t pause_end; /* until then no stream may begin to wait */
static int64_t pause_gap; /* from there to the next pause */
static atomic_uint waiting_streams;
static atomic_uint steps;
static bool stalled;
static bool stopping;
static bool running;
static pthread_t thread;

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

/* The list whose first task may run now, or NULL. `*waiting` says whether any has to wait. */
static struct task_list *choose(bool *waiting)
{
    struct task_list *due = NULL;

    for (size_t i = 0; i < HW_COUNT(stalling) && !due && STAILQ_EMPTY(&quick); i++) {
        const struct hw_gpu_task *task = STAILQ_FIRST(&stalling[i]);

        if (!task)
            overdue &= ~(UINT64_C(1) << i);
        else if (stopping || (is_due(task) && !atomic_load(&waiting_streams)))
            due = &stalling[i];
        *waiting |= task != NULL;
    }
    plan_pause();
    return STAILQ_EMPTY(&quick) ? due : &quick;
}

static void run_first(struct task_list *list)
{
    struct hw_gpu_task *task = STAILQ_FIRST(list);

    STAILQ_REMOVE_HEAD(list, in_list);
    stalled = task->stalls;
    pthread_mutex_unlock(&lock);
    task->run(task);
    pthread_mutex_lock(&lock);
    steps++;
    stalled = false;
    pthread_cond_broadcast(&changed);
}

static struct timespec next_look(void)
{
    struct timespec time;

    clock_gettime(CLOCK_REALTIME, &time);
    time.tv_nsec += LOOK_GAP;
    return (struct timespec){time.tv_sec + time.tv_nsec / HW_SECOND, time.tv_nsec % HW_SECOND};
}

static void *work(void *unused)
{
    pthread_mutex_lock(&lock);
    for (;;) {
        bool waiting = false;
        struct task_list *list = choose(&waiting);
        struct timespec until = next_look();

        if (list)
            run_first(list);
        else if (waiting && !stopping)
            pthread_cond_timedwait(&changed, &lock, &until);
        else if (!stopping)
            pthread_cond_wait(&changed, &lock);
        else if (!waiting)
            break;
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

int hw_gpu_worker_start(void)
{
    int status = running ? HAUL_OK : hw_thread_start(&thread, "haulway-gpu", work, NULL);

    running = !status;
    return status;
}

void hw_gpu_worker_stop(void)
{
    pthread_mutex_lock(&lock);
    longest_delay = INT64_MAX;
    stopping = running;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    if (running)
        pthread_join(thread, NULL);
    stopping = running = false;
}

void hw_gpu_worker_submit(struct hw_gpu_task *task)
{
    struct task_list *list = task->stalls ? &stalling[task->stalls->ordinal] : &quick;

    if (!task->since)
        task->since = hw_now();
    pthread_mutex_lock(&lock);
    if (STAILQ_EMPTY(list))
        STAILQ_INIT(list);
    STAILQ_INSERT_TAIL(list, task, in_list);
    pthread_cond_broadcast(&changed);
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
        struct timespec until = next_look();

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
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

bool hw_gpu_any_stream_waits(void)
{
    return atomic_load(&waiting_streams);
}
