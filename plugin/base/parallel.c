/* Deals the pieces of a loop out to its caller and to the threads that wake up in time. */
#include "plugin/base/parallel.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "plugin/base/cpus.h"
#include "plugin/base/thread.h"
#include "plugin/base/util.h"

#define STOP UINT32_MAX
/* Fewer pieces are done before a thread has woken up. */
#define MIN_PIECES 12
#define PIECES_PER_THREAD 4
/* An idle thread polls this long before it sleeps, which bridges the loops of one request. */
#define SPIN_NS (50 * HW_US)

static void futex(atomic_uint *word, int op, unsigned value)
{
    syscall(SYS_futex, word, op, value, NULL);
}

/* A loop does not end while a piece is taken, so its fields stay as they are. False on STOP. */
static bool run_pieces(struct hw_parallel *parallel)
{
    unsigned left = parallel->left;

    while (left && left != STOP) {
        if (atomic_compare_exchange_weak(&parallel->left, &left, left - 1)) {
            parallel->run(parallel->arg, left - 1);
            parallel->unfinished--;
            left = parallel->left;
        }
    }
    return !left;
}

static void *run_thread(void *arg)
{
    struct hw_parallel *parallel = arg;

    parallel->awake++;
    while (run_pieces(parallel)) {
        for (int64_t until = hw_now() + SPIN_NS; !parallel->left && hw_now() < until;)
            hw_cpu_relax();
        if (!parallel->left) {
            parallel->awake--;
            futex(&parallel->left, FUTEX_WAIT_PRIVATE, 0);
            parallel->awake++;
        }
    }
    return NULL;
}

static void wake_threads(struct hw_parallel *parallel, uint32_t count)
{
    if (!parallel->width)
        parallel->width = (unsigned)hw_min(hw_max(hw_cpu_count() / 2, 1), HW_PARALLEL_MAX_THREADS);

    unsigned helpers = (unsigned)hw_min(parallel->width, count / PIECES_PER_THREAD) - 1;

    while (parallel->started < helpers && !hw_thread_create(&parallel->threads[parallel->started],
                                                            "haulway-pages", run_thread, parallel))
        parallel->started++;

    unsigned awake = parallel->awake;

    if (awake < helpers)
        futex(&parallel->left, FUTEX_WAKE_PRIVATE, helpers - awake);
}

static void wait_for_threads(struct hw_parallel *parallel)
{
    /* A thread that takes longer has lost its CPU, perhaps to this one. */
    for (int64_t until = hw_now() + 50 * HW_US; parallel->unfinished;) {
        if (hw_now() < until)
            hw_cpu_relax();
        else
            sched_yield();
    }
}

bool hw_parallel_begin(struct hw_parallel *parallel, uint32_t count, hw_parallel_fn run, void *arg)
{
    if (count < MIN_PIECES || atomic_exchange(&parallel->taken, true))
        return false;
    parallel->run = run;
    parallel->arg = arg;
    parallel->unfinished = count;
    parallel->left = count;
    wake_threads(parallel, count);
    return true;
}

void hw_parallel_end(struct hw_parallel *parallel)
{
    run_pieces(parallel);
    wait_for_threads(parallel);
    parallel->taken = false;
}

void hw_parallel_run(struct hw_parallel *parallel, uint32_t count, hw_parallel_fn run, void *arg)
{
    if (hw_parallel_begin(parallel, count, run, arg))
        hw_parallel_end(parallel);
    else
        while (count--)
            run(arg, count);
}

void hw_parallel_stop(struct hw_parallel *parallel)
{
    parallel->left = STOP;
    futex(&parallel->left, FUTEX_WAKE_PRIVATE, HW_PARALLEL_MAX_THREADS);
    while (parallel->started)
        pthread_join(parallel->threads[--parallel->started], NULL);
}
