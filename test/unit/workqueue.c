/* The work queue: its order, its delayed item, and how its threads start and exit. */
#include "plugin/base/workqueue.h"

#include <string.h>

#include "plugin/base/util.h"
#include "test/support/check.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hw_workqueue queue;
static struct hw_work items[4];
static char ran[8]; /* a letter for each item that has run */
static pthread_barrier_t all_running;

static void note(struct hw_workqueue *unused, struct hw_work *work)
{
    ran[strlen(ran)] = (char)('a' + (work - items));
}

static void meet_the_others(struct hw_workqueue *unused, struct hw_work *work)
{
    pthread_mutex_unlock(&lock);
    pthread_barrier_wait(&all_running);
    pthread_mutex_lock(&lock);
    note(&queue, work);
}

/* Leaves the lock held. */
static void start(unsigned max_threads, void (*run)(struct hw_workqueue *, struct hw_work *))
{
    hw_workqueue_init(&queue, &lock, "test", max_threads);
    memset(ran, 0, sizeof(ran));
    for (size_t i = 0; i < HW_COUNT(items); i++)
        items[i] = (struct hw_work){run};
    pthread_mutex_lock(&lock);
}

static void unlock_and_stop(void)
{
    pthread_mutex_unlock(&lock);
    hw_workqueue_stop(&queue);
    CHECK_EQ(queue.threads + queue.queued, 0);
}

static void test_order(unsigned max_threads)
{
    start(max_threads, note);
    hw_work_add(&queue, &items[0], false);
    hw_work_add(&queue, &items[1], false);
    hw_work_add(&queue, &items[2], true);
    hw_work_add(&queue, &items[0], false);
    hw_work_remove(&queue, &items[1]);
    hw_work_add_after(&queue, &items[3], 3600 * HW_SECOND);
    CHECK_EQ(hw_workqueue_wake(&queue, 2), HAUL_OK);
    CHECK_EQ(queue.threads, max_threads);
    unlock_and_stop();
    CHECK_STR(ran, "cad");
}

static void test_delay(void)
{
    int64_t began = hw_now();

    start(1, note);
    hw_work_add_after(&queue, &items[0], 20 * HW_MS);
    CHECK_EQ(hw_workqueue_wake(&queue, 1), HAUL_OK);
    while (!ran[0])
        hw_workqueue_wait(&queue);
    CHECK(hw_now() - began >= 20 * HW_MS);
    unlock_and_stop();
    CHECK_STR(ran, "a");
}

static void test_threads_run_at_once_and_exit(void)
{
    start(HW_COUNT(items), meet_the_others);
    queue.shrinks = true;
    pthread_barrier_init(&all_running, NULL, HW_COUNT(items));
    for (size_t i = 0; i < HW_COUNT(items); i++)
        hw_work_add(&queue, &items[i], false);
    CHECK_EQ(hw_workqueue_wake(&queue, HW_COUNT(items)), HAUL_OK);
    while (queue.threads > 1)
        hw_workqueue_wait(&queue);
    CHECK_EQ(queue.threads, 1);
    CHECK_EQ(strlen(ran), HW_COUNT(items));
    unlock_and_stop();
}

int main(void)
{
    test_order(0);
    test_order(1);
    test_delay();
    test_threads_run_at_once_and_exit();
    return 0;
}
