/* Standalone notifications that are delayed until CUDA streams have reached certain points. */
#ifndef HW_STATE_DELAYED_H
#define HW_STATE_DELAYED_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "plugin/core/state/loop_state.h"

struct hw_gpu_event;

struct hw_delayed {
    struct hw_poller poller;
    pthread_mutex_t lock;
    TAILQ_HEAD(, hw_delayed_message) queue;
    atomic_uint count; /* of the messages in `queue` */
    uint64_t passes;   /* how often the queue has been looked through */
    bool stopped;
};

/* Makes an empty queue. */
void hw_delayed_init(struct hw_delayed *delayed);

/*
 * Queues a copy of a message for which hw_notif_reserve() has succeeded, behind the session's other
 * delayed ones. On success it owns `gpu_event`, which may be NULL. Takes the queue's lock. Returns
 * HAUL_OK or an error.
 */
int hw_delayed_add(struct hw_session *session, const void *message, size_t length,
                   struct hw_gpu_event *gpu_event);

/*
 * The hw_poll_fn that sends the messages whose GPU events are complete. Returns true if any left
 * the queue.
 */
bool hw_delayed_poll(struct hw_agent *agent, int64_t now, int64_t *due);

/* Drops the queued messages with a warning, and refuses later ones. Takes the queue's lock. */
void hw_delayed_stop(struct hw_delayed *delayed);

#endif
