/*
 * A mailbox takes the notifications that begin with its address out of the agent's events. So a
 * library can exchange messages through an agent whose events belong to the program.
 */
#ifndef HW_STATE_MAILBOX_H
#define HW_STATE_MAILBOX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct hw_event;
struct hw_events;

/* The lock of the agent's events covers it. It is kept when closed, to catch late notifications. */
struct hw_mailbox {
    struct hw_mailbox *next; /* never changes, and neither does the address */
    uint64_t address;
    bool closed;
    atomic_uint changes; /* a futex for those who wait */
    STAILQ_HEAD(, hw_event) queue;
};

/* Adds a mailbox with a random address. The caller holds no lock of the events. */
int hw_mailbox_open(struct hw_events *events, uint64_t *address);
/* The mailbox with this address, open or closed, or NULL. It needs no lock. */
struct hw_mailbox *hw_mailbox_find(struct hw_events *events, uint64_t address);
/* Queues an event, which it takes over. False if the mailbox is closed. */
bool hw_mailbox_put(struct hw_events *events, struct hw_mailbox *mailbox, struct hw_event *event);
/* The oldest event. NULL if there is none after the timeout, or at once if it is closed. */
struct hw_event *hw_mailbox_take(struct hw_events *events, struct hw_mailbox *mailbox,
                                 int64_t timeout_ns, bool *closed);
/* Takes no more events, and wakes those who wait. What is queued can still be taken. */
void hw_mailbox_close(struct hw_events *events, struct hw_mailbox *mailbox);
/* Closes all mailboxes of an agent that stops, and frees their events. */
void hw_mailboxes_stop(struct hw_events *events);
/* Frees them, when nothing refers to the agent any more. */
void hw_mailboxes_free(struct hw_events *events);

#endif
