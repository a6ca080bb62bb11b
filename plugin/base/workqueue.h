/*
 * A queue of work items, and the threads that run them. The threads start on demand, and sleep
 * while the queue is empty.
 *
 * A queue has no lock of its own. It uses one of its owner's, so that the owner can change an
 * item's state and queue it in one step.
 */
#ifndef HW_WORKQUEUE_H
#define HW_WORKQUEUE_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

/* The most threads that an option may ask for. */
#define HW_MAX_WORKERS 64

struct hw_workqueue;

struct hw_work {
    /*
     * Does the work. It is called with the lock held and the item off the queue. It should drop the
     * lock around anything slow, and may free the item or queue it again.
     */
    void (*run)(struct hw_workqueue *queue, struct hw_work *work);
    bool queued;
    TAILQ_ENTRY(hw_work) entry;
};

struct hw_workqueue {
    pthread_mutex_t *lock;
    const char *name; /* of its threads */
    unsigned max_threads;

    /* The owner may set the next three fields before the first thread starts. */
    int64_t spin_ns; /* how long an idle thread polls before it sleeps; 0 at first */
    bool shrinks;    /* idle threads exit after a second, all but the last */
    cpu_set_t cpus;  /* the threads' affinity; at first that of hw_workqueue_init()'s caller */

    /* The rest is under the lock. The owner may read the counts and `stopping`. */
    atomic_uint queued; /* how many items are in `items` */
    unsigned threads;
    unsigned busy;   /* threads that are running an item */
    unsigned asleep; /* threads that wait on `wake` */
    bool stopping;   /* hw_workqueue_stop() is under way */
    bool warned;
    TAILQ_HEAD(, hw_work) items;
    struct hw_work *delayed; /* joins `items` at `delayed_until` */
    int64_t delayed_until;
    pthread_cond_t wake;
    pthread_cond_t returned; /* a thread has finished an item, or has exited */
    pthread_t exited;        /* with `has_exited`: a thread that nobody has joined yet */
    bool has_exited;
};

/* Makes an empty queue that `lock` protects. It starts no thread. */
void hw_workqueue_init(struct hw_workqueue *queue, pthread_mutex_t *lock, const char *name,
                       unsigned max_threads);

/*
 * Runs the items that are left, the delayed one too, and joins the threads. If there is no thread,
 * the caller runs them. The caller must not hold the lock. The queue can then be used again or
 * forgotten.
 */
void hw_workqueue_stop(struct hw_workqueue *queue);

/*
 * Wakes or starts threads until `count` are awake, or `max_threads`. The caller holds the lock.
 * Warns once if a thread cannot start, and returns HAUL_ERESOURCE if the queue then has none.
 */
int hw_workqueue_wake(struct hw_workqueue *queue, unsigned count);

/*
 * Sleeps until a thread has finished an item. The caller holds the lock, which this drops
 * meanwhile.
 */
void hw_workqueue_wait(struct hw_workqueue *queue);

/*
 * Queues an item at the end, or with `first` at the front. It wakes no thread: that is left to
 * hw_workqueue_wake(). The caller holds the lock. An item that is queued already keeps its place,
 * and a delayed one is delayed no longer.
 */
void hw_work_add(struct hw_workqueue *queue, struct hw_work *work, bool first);

/*
 * Has an item queued after `delay_ns`. A queue has room for one such item. The caller holds the
 * lock, and calls hw_workqueue_wake() too unless it is one of the queue's threads.
 */
void hw_work_add_after(struct hw_workqueue *queue, struct hw_work *work, int64_t delay_ns);

/* Takes a queued item off the queue without running it. The caller holds the lock. */
void hw_work_remove(struct hw_workqueue *queue, struct hw_work *work);

#endif
