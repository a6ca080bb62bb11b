/* Completions, and the queue that wakes an event loop for them. */
#include "python/binding/completion.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <haulway.h>

#define REASON_SIZE 512

struct hp_queue *hp_queue_new(void)
{
    struct hp_queue *queue = malloc(sizeof(*queue));
    int fd = queue ? eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC) : -1;

    if (fd < 0) {
        free(queue);
        return NULL;
    }
    *queue = (struct hp_queue){1, fd, PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&queue->done);
    return queue;
}

void hp_queue_put(struct hp_queue *queue)
{
    struct hp_completion *next;

    if (!queue || --queue->references)
        return;
    for (struct hp_completion *left = STAILQ_FIRST(&queue->done); left; left = next) {
        next = STAILQ_NEXT(left, entry);
        free(left);
    }
    close(queue->fd);
    free(queue);
}

struct hp_completion *hp_queue_take(struct hp_queue *queue)
{
    eventfd_t count;

    pthread_mutex_lock(&queue->lock);
    struct hp_completion *oldest = STAILQ_FIRST(&queue->done);

    if (oldest)
        STAILQ_REMOVE_HEAD(&queue->done, entry);
    if (oldest && STAILQ_EMPTY(&queue->done))
        eventfd_read(queue->fd, &count);
    pthread_mutex_unlock(&queue->lock);
    return oldest;
}

struct hp_completion *hp_completion_new(struct hp_queue *queue, uint64_t token)
{
    struct hp_completion *completion = malloc(sizeof(*completion) + (queue ? 0 : REASON_SIZE));

    if (!completion)
        return NULL;
    *completion = (struct hp_completion){1, HAUL_PENDING, queue, .token = token};
    if (queue)
        queue->references++;
    return completion;
}

void hp_complete(int status, const char *reason, void *arg)
{
    struct hp_completion *completion = arg;
    struct hp_queue *queue = completion->queue;

    if (!queue)
        snprintf(completion->reason, REASON_SIZE, "%s", reason);
    completion->status = status;
    if (!queue) {
        hp_completion_put(completion);
        return;
    }
    completion->queue = NULL;
    pthread_mutex_lock(&queue->lock);
    if (STAILQ_EMPTY(&queue->done))
        eventfd_write(queue->fd, 1);
    STAILQ_INSERT_TAIL(&queue->done, completion, entry);
    pthread_mutex_unlock(&queue->lock);
    hp_queue_put(queue);
}

void hp_completion_put(struct hp_completion *completion)
{
    if (!completion || --completion->references)
        return;
    hp_queue_put(completion->queue);
    free(completion);
}
