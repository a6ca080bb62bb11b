/* Events, and the queue in which they wait for the program. */
#ifndef HW_STATE_EVENT_H
#define HW_STATE_EVENT_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "haulway.h"

struct hw_agent;
struct hw_mailbox;
struct hw_session;

struct hw_event {
    struct haul_event public;
    STAILQ_ENTRY(hw_event) entry;
    /* while it is queued: the session whose peer is owed credit for it */
    struct hw_session *sender;
    struct hw_object *failed; /* while it is queued: the transfer whose failure it tells of */
    uint64_t run;             /* with `failed`: which post of the transfer, counted from 1 */
    char *reason;
    _Alignas(16) char text[]; /* the message, then the peer's name */
};

struct hw_events {
    pthread_mutex_t lock;
    STAILQ_HEAD(, hw_event) queue;
    atomic_bool ready;   /* the queue is not empty */
    atomic_bool emptied; /* the last call of event_next() took the last event */
    bool stopped;
    struct hw_mailbox *_Atomic mailboxes; /* a list that only grows */
    int fd; /* the descriptor of event_fd(); -1 until the program asks for it */

    pthread_mutex_t callback_lock;
    pthread_t callback_thread;
    _Atomic pthread_t caller; /* `callback_thread` while it runs, as set by itself; else 0 */
    atomic_bool calling;      /* events go to the callback, and not to event_next() */
    haul_event_fn callback;
    void *callback_arg;
};

/*
 * Makes an event with a copy of the message. `session` names the peer, and may be NULL. Returns
 * NULL without memory.
 */
struct hw_event *hw_event_new(enum haul_event_type type, struct hw_session *session,
                              const void *message, size_t length);

/* Sets the event's status, and for an error copies the reason. */
void hw_event_set_status(struct hw_event *event, int status, const char *reason);

/* Frees an event that is in no queue, and drops its references. `event` may be NULL. */
void hw_event_free(struct hw_event *event);

/* Makes an empty queue. */
void hw_events_init(struct hw_events *events);

/*
 * Queues the event, which it takes over, and wakes the threads that wait. Takes the events' lock.
 */
void hw_events_push(struct hw_agent *agent, struct hw_event *event);

/* Queues an event that the program has given back, ahead of all others. Takes the events' lock. */
void hw_events_push_front(struct hw_agent *agent, struct hw_event *event);

/* Takes the oldest event off the queue and returns it, or NULL. Takes the events' lock. */
struct hw_event *hw_events_pop(struct hw_events *events);

/* Frees the queued events, and from now on each that is pushed. Takes the events' lock. */
void hw_events_stop(struct hw_agent *agent);

#endif
