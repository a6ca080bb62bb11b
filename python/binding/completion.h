/*
 * Carries an outcome from a callback of the library, where no Python code may run, to Python. Any
 * thread may call these, without the GIL.
 */
#ifndef PYTHON_COMPLETION_H
#define PYTHON_COMPLETION_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/queue.h>

struct hp_completion {
    atomic_uint references;
    atomic_int status;      /* HAUL_PENDING until hp_complete() */
    struct hp_queue *queue; /* that it joins then, or NULL */
    STAILQ_ENTRY(hp_completion) entry;
    uint64_t token;
    char reason[]; /* only without a queue */
};

struct hp_queue {
    atomic_uint references;
    int fd; /* an eventfd that is readable while `done` has a completion */
    pthread_mutex_t lock;
    STAILQ_HEAD(, hp_completion) done;
};

/* Returns a queue with one reference, or NULL with errno set. */
struct hp_queue *hp_queue_new(void);
/* Drops a reference. A completion that has not come yet holds one too. Ignores NULL. */
void hp_queue_put(struct hp_queue *queue);
/* Returns the oldest completion that has come, with its reference, or NULL. */
struct hp_completion *hp_queue_take(struct hp_queue *queue);

/* Returns a completion with one reference, or NULL. `queue` may be NULL. */
struct hp_completion *hp_completion_new(struct hp_queue *queue, uint64_t token);
/* A haul_done_fn that stores the outcome in the completion `arg`, and takes over one reference. */
void hp_complete(int status, const char *reason, void *arg);
/* Drops a reference. Ignores NULL. */
void hp_completion_put(struct hp_completion *completion);

/* Adds a reference. */
static inline void hp_completion_hold(struct hp_completion *completion)
{
    completion->references++;
}

/* Returns the status. Once it is negative, `reason` may be read. */
static inline int hp_completion_status(const struct hp_completion *completion)
{
    return completion->status;
}

#endif
