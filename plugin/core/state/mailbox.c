/* Keeps the mailboxes and their queues. */
#include "plugin/core/state/mailbox.h"

#include <stdlib.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"
#include "plugin/core/state/event.h"

int hw_mailbox_open(struct hw_events *events, uint64_t *address)
{
    int status = hw_random(address, sizeof(*address));

    if (status)
        return status;

    struct hw_mailbox *mailbox = calloc(1, sizeof(*mailbox));

    if (!mailbox)
        return hw_no_memory("a mailbox");
    mailbox->address = *address;
    STAILQ_INIT(&mailbox->queue);
    pthread_mutex_lock(&events->lock);
    mailbox->closed = events->stopped;
    mailbox->next = events->mailboxes;
    events->mailboxes = mailbox;
    pthread_mutex_unlock(&events->lock);
    return HAUL_OK;
}

struct hw_mailbox *hw_mailbox_find(struct hw_events *events, uint64_t address)
{
    struct hw_mailbox *mailbox = events->mailboxes;

    while (mailbox && mailbox->address != address)
        mailbox = mailbox->next;
    return mailbox;
}

static void wake(struct hw_mailbox *mailbox)
{
    mailbox->changes++;
    hw_futex_wake(&mailbox->changes);
}

bool hw_mailbox_put(struct hw_events *events, struct hw_mailbox *mailbox, struct hw_event *event)
{
    pthread_mutex_lock(&events->lock);
    bool is_open = !mailbox->closed;

    if (is_open)
        STAILQ_INSERT_TAIL(&mailbox->queue, event, entry);
    pthread_mutex_unlock(&events->lock);
    wake(mailbox);
    return is_open;
}

struct hw_event *hw_mailbox_take(struct hw_events *events, struct hw_mailbox *mailbox,
                                 int64_t timeout_ns, bool *closed)
{
    for (int64_t start = hw_now();;) {
        unsigned changes = mailbox->changes;

        pthread_mutex_lock(&events->lock);
        struct hw_event *event = STAILQ_FIRST(&mailbox->queue);

        if (event)
            STAILQ_REMOVE_HEAD(&mailbox->queue, entry);
        *closed = mailbox->closed;
        pthread_mutex_unlock(&events->lock);

        int64_t left = timeout_ns == INT64_MAX ? INT64_MAX : timeout_ns - (hw_now() - start);

        if (event || *closed || left <= 0)
            return event;
        hw_futex_wait(&mailbox->changes, changes, left);
    }
}

void hw_mailbox_close(struct hw_events *events, struct hw_mailbox *mailbox)
{
    pthread_mutex_lock(&events->lock);
    mailbox->closed = true;
    pthread_mutex_unlock(&events->lock);
    wake(mailbox);
}

void hw_mailboxes_stop(struct hw_events *events)
{
    struct hw_event *event;
    bool closed;

    for (struct hw_mailbox *mailbox = events->mailboxes; mailbox; mailbox = mailbox->next) {
        hw_mailbox_close(events, mailbox);
        while ((event = hw_mailbox_take(events, mailbox, 0, &closed)))
            hw_event_free(event);
    }
}

void hw_mailboxes_free(struct hw_events *events)
{
    struct hw_mailbox *next;

    for (struct hw_mailbox *mailbox = events->mailboxes; mailbox; mailbox = next) {
        next = mailbox->next;
        free(mailbox);
    }
}
