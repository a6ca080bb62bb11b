/* Brings a link up, as the client or as the listener, and closes it. */
#include <errno.h>

#include "notify/ticket.h"
#include "notify/transport.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

/*
 * Brings the link up on `*fd`, and takes that socket and the seals over. The peer has `received`
 * bytes of our stream, so sending resumes from there.
 */
static int go_up(struct nt_link *link, int *fd, struct nt_seals *seals, uint64_t received,
                 uint64_t notify_window)
{
    struct ucred credentials = {0};
    bool resumes = link->transport != NULL;
    int status = nt_socket_watch(link->self->epoll_fd, *fd, link->cookie, false);

    if (status)
        return status;
    if (link->shared)
        getsockopt(*fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof(credentials)});
    else
        link->own = nt_address_of_own_end(*fd);

    pthread_mutex_lock(&link->lock);
    nt_socket_close(link->self->epoll_fd, &link->fd);
    link->fd = *fd;
    *fd = -1;
    if (!link->shared)
        nt_seals_move(&link->seals, seals);
    nt_fifo_free(&link->out_records);
    nt_fifo_free(&link->in_records);
    link->peeked = 0;
    link->reconnects += resumes;
    link->transport = link->shared ? &nt_shm_transport : &nt_tcp_transport;
    link->peer_pid = credentials.pid;
    link->same_user = link->shared && nt_socket_is_same_user(link->fd);
    link->peer_notify_window = notify_window;
    link->watching_room = false;
    link->was_reset = false;
    if (received >= link->released && nt_tcp_release(link, received)) {
        link->sent = received;
        link->state = NT_UP;
        link->transport->flush(link);
    } else {
        status = hw_fail(HAUL_EIO, "it resumed the link at an impossible position");
    }
    pthread_mutex_unlock(&link->lock);

    link->acknowledged = link->received;
    /* A path may pass every handshake and no large frame, so only an answer ends the silence. */
    if (resumes && link->silence_ns) {
        link->resumed = true;
        nt_link_ping(link);
    } else {
        nt_link_reset_silence(link);
    }
    return status;
}

static int finish_dial(struct nt_link *link, struct nt_dial *dial)
{
    if (dial->index < 0) {
        int status = nt_shm_attach(link, dial->shm_fd);

        if (status)
            return status;
    } else {
        link->ticket = dial->welcome.ticket;
        link->relayed = dial->welcome.relayed;
        link->peer.addresses = (struct nt_addresses){{dial->to.addresses.items[dial->index]}, 1};
        for (unsigned i = 0; i < dial->to.addresses.count; i++)
            nt_addresses_add(&link->peer.addresses, dial->to.addresses.items[i]);
    }
    return go_up(link, &dial->fd, &dial->seals, dial->welcome.received,
                 dial->welcome.notify_window);
}

bool nt_link_connect(struct nt_link *link)
{
    int64_t now = hw_now();

    if (!link->readable && now < link->dial->due)
        return false;
    link->readable = false;

    int status = nt_dial_step(link->dial, now);

    if (status == HAUL_PENDING)
        return true;
    if (!status)
        status = finish_dial(link, link->dial);
    if (status == HAUL_ENOPATH && link->dial->try_local &&
        !(status = nt_link_fall_back_to_tcp(link)))
        return true;
    if (status)
        nt_link_fail(link, status);
    nt_link_stop_dial(link);
    return true;
}

int nt_link_accept(struct nt_link *link, struct nt_conn_request *request)
{
    struct nt_welcome welcome = {.received = link->received,
                                 .notify_window = link->self->notify_window};
    int shm_fd = -1;

    if (link->state == NT_DOWN || link->shared || (link->transport && request->same_host))
        return hw_fail(HAUL_ELOST, "it had given us up for lost");
    if (request->hello.received < link->released)
        return hw_fail(HAUL_EIO, "a later connection has overtaken this one");
    link->relayed = welcome.relayed =
        request->hello.source.port != request->from.port ||
        !IN6_ARE_ADDR_EQUAL(&request->hello.source.ip, &request->from.ip);
    link->id = request->hello.link_id;
    link->peer.id = request->hello.agent_id;
    link->peer.addresses = (struct nt_addresses){{{request->from.ip, request->hello.port}}, 1};

    int status = request->same_host ? nt_shm_create(link, &shm_fd)
                                    : nt_ticket_issue(link->self, &welcome.ticket);

    if (!status)
        status = nt_conn_request_reply(request, &welcome, shm_fd);
    if (status && shm_fd >= 0 && hw_is_forbidden(errno))
        status = hw_fail(HAUL_ENOPATH, "cannot pass shared memory to another process: %m");
    hw_fd_close(&shm_fd);
    if (status)
        return status;
    nt_link_stop_dial(link);
    status = go_up(link, &request->fd, &request->seals, request->hello.received,
                   request->hello.notify_window);
    if (status)
        nt_link_fail(link, status);
    return status;
}

void nt_link_send_goodbye(struct nt_link *link)
{
    nt_link_send(link, &(struct nt_message){.type = NT_FRAME_BYE});
}

void nt_link_close(struct nt_link *link)
{
    hw_set_error("the connection was closed here");
    nt_link_fail(link, HAUL_ELOST);
    nt_tcp_drop_peeked(link);

    pthread_mutex_lock(&link->lock);
    hw_fd_close(&link->fd);
    nt_shm_detach(link);
    nt_fifo_free(&link->out);
    nt_fifo_free(&link->out_records);
    nt_seals_end(&link->seals);
    link->transport = NULL;
    link->released = link->sent = link->wanted = 0;
    link->backlog = false;
    link->state = NT_CLOSED;
    pthread_mutex_unlock(&link->lock);

    nt_fifo_free(&link->in);
    nt_fifo_free(&link->in_records);
    link->has_current = link->ack_due = link->armed = link->readable = false;
    link->received = link->acknowledged = link->peeked = 0;
    link->hung_up_at = 0;
    nt_link_reset_silence(link);
}
