/* The changes of a link's state that need no transport: dialling, dialling again, and failing. */
#include <stdio.h>
#include <stdlib.h>

#include "notify/transport.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

void nt_link_init(struct nt_link *link, const struct nt_self *self, uint64_t cookie)
{
    *link = (struct nt_link){.self = self, .cookie = cookie, .fd = -1, .status = HAUL_ELOST};
    pthread_mutex_init(&link->lock, NULL);
}

/*
 * After a reset, a target cannot trust a refusal at the initiator's port, which a firewall or NAT
 * may give for a live initiator. It waits this much longer, in which the initiator's keep-alive
 * finds the break and it reconnects.
 */
#define RECONNECT_GRACE (2 * HW_SECOND)

static int start_dial(struct nt_link *link, int purpose, bool try_local)
{
    struct nt_dial *dial = malloc(sizeof(*dial));
    bool doubtful = purpose == NT_PROBE && link->was_reset &&
                    !nt_address_is_loopback(&link->peer.addresses.items[0]);

    if (!dial)
        return hw_no_memory("a connection");
    *dial = (struct nt_dial){.self = link->self,
                             .to = link->peer,
                             .ticket = link->ticket,
                             .purpose = purpose,
                             .link_id = link->id,
                             .received = link->received,
                             .try_local = try_local,
                             .worked_before = purpose != NT_OPEN,
                             .grace_ns = doubtful ? RECONNECT_GRACE : 0,
                             .epoll_fd = link->self->epoll_fd,
                             .cookie = link->cookie};
    nt_dial_start(dial);
    link->dial = dial;
    return HAUL_OK;
}

void nt_link_stop_dial(struct nt_link *link)
{
    if (link->dial)
        nt_dial_stop(link->dial);
    free(link->dial);
    link->dial = NULL;
}

/* Whether the peer's Unix socket may be in this network namespace. */
static bool is_nearby(const struct nt_contact *a, const struct nt_contact *b)
{
    return a->netns_id != NT_NETNS_NONE && b->netns_id != NT_NETNS_NONE &&
           (a->netns_id == b->netns_id || a->netns_id == NT_NETNS_UNKNOWN ||
            b->netns_id == NT_NETNS_UNKNOWN);
}

static int dial_new_link(struct nt_link *link, bool try_local)
{
    int status = hw_random(&link->id, sizeof(link->id));

    return status ? status : start_dial(link, NT_OPEN, try_local);
}

int nt_link_fall_back_to_tcp(struct nt_link *link)
{
    snprintf(link->shm_error, sizeof(link->shm_error), "%s", hw_error());
    nt_link_stop_dial(link);
    return dial_new_link(link, false);
}

int nt_link_dial(struct nt_link *link, const struct nt_contact *to)
{
    link->peer = *to;
    link->shm_error[0] = 0;

    int status = dial_new_link(link, is_nearby(&link->self->contact, to));

    if (status)
        return status;
    pthread_mutex_lock(&link->lock);
    link->is_initiator = true;
    link->peer_notify_window = link->self->notify_window;
    link->state = NT_CONNECTING;
    pthread_mutex_unlock(&link->lock);
    return HAUL_OK;
}

bool nt_link_add_addresses(struct nt_link *link, const struct nt_addresses *addresses)
{
    struct nt_addresses *known = &link->peer.addresses;
    struct nt_addresses all = {{known->items[0]}, link->transport != NULL};
    struct nt_dial *dial = link->dial;

    if (link->shared)
        return false;
    for (unsigned i = 0; i < addresses->count; i++)
        nt_addresses_add(&all, addresses->items[i]);
    for (unsigned i = 0; i < known->count; i++)
        nt_addresses_add(&all, known->items[i]);

    bool grew = all.count > known->count;

    *known = all;
    if (!dial || !grew)
        return false;
    nt_dial_stop(dial);
    dial->to.addresses = all;
    nt_dial_start(dial);
    return true;
}

/* The initiator dials again. The other end only probes it, to learn soon if it has died. */
void nt_link_reconnect(struct nt_link *link)
{
    pthread_mutex_lock(&link->lock);
    nt_socket_reset(link->self->epoll_fd, &link->fd);
    link->peeked = 0;
    link->state = NT_CONNECTING;
    pthread_mutex_unlock(&link->lock);

    int status = start_dial(link, link->is_initiator ? NT_RESUME : NT_PROBE, false);

    if (status)
        nt_link_fail(link, status);
    else if (!link->is_initiator)
        link->dial->due = hw_now() + 50 * HW_MS;
}

void nt_link_reset_silence(struct nt_link *link)
{
    link->silence_ns = 0;
    link->received_at_reset = link->received;
    link->resumed = link->pinged = false;
}

void nt_link_fail(struct nt_link *link, int status)
{
    if (!nt_link_is_alive(link))
        return;
    pthread_mutex_lock(&link->lock);
    link->state = NT_DOWN;
    link->status = status;
    snprintf(link->reason, sizeof(link->reason), "%s", hw_error());
    pthread_mutex_unlock(&link->lock);
    nt_link_stop_dial(link);
    nt_socket_unwatch(link->self->epoll_fd, link->fd);
}

bool nt_link_flushed(struct nt_link *link)
{
    pthread_mutex_lock(&link->lock);
    bool flushed = link->state == NT_UP ? !link->backlog && link->transport->delivered(link)
                                        : link->released >= link->wanted;

    pthread_mutex_unlock(&link->lock);
    return flushed;
}
