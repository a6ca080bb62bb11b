/* Queues frames on a link, and hands them to its transport if it is up. */
#include "notify/transport.h"
#include "plugin/base/error.h"

static int queue(struct nt_link *link, const struct nt_message *message)
{
    size_t length = message->head_length + message->body_length;

    if (!nt_link_is_alive(link))
        return hw_fail(HAUL_ELOST, "%s", link->reason);
    if (message->fd_count &&
        (link->transport != &nt_shm_transport || message->fd_count > NT_MAX_FDS))
        return hw_fail(HAUL_EIO, "%u descriptors cannot pass over this link", message->fd_count);

    uint8_t *room = nt_fifo_room(&link->out, NT_FRAME_HEADER + length);
    struct hw_writer out = hw_writer_on(room, NT_FRAME_HEADER + length);

    if (!room)
        return hw_no_memory("a frame");
    /* The descriptors leave first. The receiver holds the frame back until they are there. */
    if (message->fd_count && nt_shm_queue_fds(link, message->fds, message->fd_count))
        return HAUL_ERESOURCE;
    nt_frame_put_header(&out, message->type, length, message->fd_count);
    hw_put(&out, message->head, message->head_length);
    hw_put(&out, message->body, message->body_length);
    link->out.tail += out.used;
    if (message->type >= NT_FRAME_USER)
        link->wanted = link->released + nt_fifo_length(&link->out);
    return HAUL_OK;
}

int nt_link_send(struct nt_link *link, const struct nt_message *message)
{
    pthread_mutex_lock(&link->lock);
    int status = queue(link, message);

    if (!status && link->state == NT_UP)
        link->transport->flush(link);
    pthread_mutex_unlock(&link->lock);
    return status;
}

void nt_link_acknowledge(struct nt_link *link)
{
    struct nt_message ack = {NT_FRAME_ACK, &link->received, sizeof(link->received)};

    if (!nt_link_send(link, &ack)) {
        link->acknowledged = link->received;
        link->ack_due = false;
    }
}

void nt_link_ping(struct nt_link *link)
{
    link->pinged = !nt_link_send(link, &(struct nt_message){.type = NT_FRAME_PING});
}
