/*
 * Puts arriving messages back into one stream. UCX lends a message only during its callback, so it
 * is copied; not with memcpy(), whose `rep movsb` can be far slower on AMD.
 */
#include <stdlib.h>
#include <string.h>

#include "plugin/base/copy.h"
#include "ucx_backend/ucx.h"

/* A message that came before its turn. UCX promises no order. */
struct ucx_early {
    struct ucx_early *next;
    uint64_t offset;
    size_t length;
    char data[];
};

static int append(struct ucx_conn *conn, const char *data, size_t length)
{
    struct ucx_pipe *pipe = &conn->pipe;

    while (length) {
        struct ucx_chunk *chunk = pipe->tail;

        if (!chunk || chunk->end == sizeof(chunk->data)) {
            chunk = hw_ucx_chunk_get(conn->worker);
            if (!chunk)
                return hw_no_memory("a staging buffer");
            *(pipe->tail ? &pipe->tail->next : &pipe->head) = chunk;
            pipe->tail = chunk;
        }

        size_t part = hw_min(length, sizeof(chunk->data) - chunk->end);

        hw_copy(&(struct hw_piece){(uintptr_t)chunk->data + chunk->end, (uintptr_t)data, part}, 1,
                HW_COPY_CACHED);
        chunk->end += part;
        pipe->received += part;
        data += part;
        length -= part;
    }
    return HAUL_OK;
}

static int out_of_step(void)
{
    return hw_fail(HAUL_EIO, "the peer's stream repeats bytes, or overruns its window");
}

static int set_aside(struct ucx_conn *conn, uint64_t offset, const void *data, size_t length)
{
    struct ucx_early **place = &conn->pipe.early;

    if (conn->pipe.early_bytes + length > conn->worker->ucx->window)
        return out_of_step();

    struct ucx_early *early = malloc(sizeof(*early) + length);

    if (!early)
        return hw_no_memory("an early message");
    while (*place && (*place)->offset < offset)
        place = &(*place)->next;
    early->next = *place;
    early->offset = offset;
    early->length = length;
    memcpy(early->data, data, length);
    *place = early;
    conn->pipe.early_bytes += length;
    return HAUL_OK;
}

static void drop_first_early(struct ucx_pipe *pipe)
{
    struct ucx_early *early = pipe->early;

    pipe->early = early->next;
    pipe->early_bytes -= early->length;
    free(early);
}

static int take_payload(struct ucx_conn *conn, uint64_t offset, const void *data, size_t length)
{
    struct ucx_pipe *pipe = &conn->pipe;

    if (offset < pipe->received ||
        !hw_within(offset, length, pipe->consumed, conn->worker->ucx->window))
        return out_of_step();
    if (offset > pipe->received)
        return set_aside(conn, offset, data, length);

    int status = append(conn, data, length);

    while (!status && pipe->early && pipe->early->offset <= pipe->received) {
        if (pipe->early->offset < pipe->received)
            return out_of_step();
        status = append(conn, pipe->early->data, pipe->early->length);
        drop_first_early(pipe);
    }
    return status;
}

static int take(struct ucx_conn *conn, const struct ucx_header *header, const void *data,
                size_t length)
{
    struct ucx_pipe *pipe = &conn->pipe;

    if (header->consumed > pipe->sent)
        return hw_fail(HAUL_EIO, "the peer acknowledges bytes that were never sent");
    pipe->acknowledged = hw_max(pipe->acknowledged, header->consumed);
    return length ? take_payload(conn, header->offset, data, length) : HAUL_OK;
}

/* The live connection that a message is for. Slots can be guessed, so the cookie must match too. */
static struct ucx_conn *find_receiver(struct ucx_worker *worker, const struct ucx_header *header)
{
    struct ucx_conn *conn =
        HW_INDEX_OWNER(hw_index_find(&worker->conns, header->slot, 0), struct ucx_conn, in_worker);

    if (!conn || conn->cookie != header->cookie)
        return NULL;
    conn->has_received = true;
    ucx_reap_at(conn, 0);
    return conn->closed || conn->broken ? NULL : conn;
}

ucs_status_t hw_ucx_receive(void *arg, const void *raw_header, size_t header_length, void *data,
                            size_t length, const ucp_am_recv_param_t *param)
{
    struct ucx_worker *worker = arg;
    struct ucx_conn *conn = NULL;
    struct ucx_header header;

    if (header_length >= sizeof(header) && !(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        memcpy(&header, raw_header, sizeof(header));
        conn = find_receiver(worker, &header);
    }
    ucx_count(worker->ucx, conn ? UCX_MESSAGES_RECEIVED : UCX_MESSAGES_DROPPED, 1);
    if (!conn)
        return UCS_OK;

    int status = take(conn, &header, data, length);

    if (status)
        hw_ucx_conn_set_error(conn, status);
    else
        hw_conn_wake(conn->core);
    return UCS_OK;
}

void hw_ucx_receive_clear(struct ucx_conn *conn)
{
    struct ucx_pipe *pipe = &conn->pipe;

    while (pipe->early)
        drop_first_early(pipe);
    while (pipe->head) {
        struct ucx_chunk *chunk = pipe->head;

        pipe->head = chunk->next;
        hw_ucx_chunk_put(conn->worker, chunk);
    }
    pipe->tail = NULL;
}
