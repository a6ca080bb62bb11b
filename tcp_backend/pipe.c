/*
 * A stream as core's pipe. Small blocks pass through a buffer each way, and large ones go to
 * the socket with no copy. A stream without a socket has no room and no bytes.
 */
#include "tcp_backend/tcp.h"

static struct tcp_stream *stream_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct tcp_stream, lane);
}

static void flush(struct hw_lane *lane)
{
    struct tcp_half *out = &stream_of(lane)->out;

    while (!out->zcopy && tcp_has_unsent(out) && !out->blocked && tcp_move(out))
        ;
}

static void *reserve(struct hw_lane *lane, size_t *length)
{
    struct tcp_stream *stream = stream_of(lane);
    struct tcp_half *out = &stream->out;

    if (stream->fd < 0 || !hw_tcp_stream_buffer(out))
        return NULL;
    if (out->tail == TCP_BUFFER_SIZE)
        flush(lane);
    *length = TCP_BUFFER_SIZE - out->tail;
    return *length ? out->buffer + out->tail : NULL;
}

static void commit(struct hw_lane *lane, size_t length)
{
    stream_of(lane)->out.tail += length;
}

static const void *peek(struct hw_lane *lane, size_t *length)
{
    struct tcp_stream *stream = stream_of(lane);
    struct tcp_half *in = &stream->in;

    if (in->head == in->tail && stream->fd >= 0 && !in->blocked && !in->error &&
        hw_tcp_stream_buffer(in))
        tcp_fill(in);
    *length = in->tail - in->head;
    return *length ? in->buffer + in->head : NULL;
}

static void consume(struct hw_lane *lane, size_t length)
{
    stream_of(lane)->in.head += length;
}

static struct tcp_half *half_of(struct hw_lane *lane, const struct hw_zcopy *zcopy)
{
    return zcopy->outgoing ? &stream_of(lane)->out : &stream_of(lane)->in;
}

static bool zcopy_post(struct hw_lane *lane, struct hw_zcopy *zcopy)
{
    struct tcp_half *half = half_of(lane, zcopy);
    struct tcp_engine *tcp = half->stream->conn->tcp;

    if (!half->zcopy && half->stream->fd >= 0 && hw_tcp_stream_buffer(half)) {
        /* The read that fetched a request's head may have brought the start of its payload. */
        if (!zcopy->outgoing)
            hw_tcp_take_buffered(half, zcopy);
        if (!zcopy->outgoing && zcopy->left)
            half->stream->read_size = TCP_FIRST_READ;
        tcp_count(tcp, TCP_DIRECT_BYTES, zcopy->left);
        half->zcopy = zcopy;
        tcp->zcopies++;
    }
    if (half->user != TCP_OWNER || zcopy->left)
        return false;
    hw_tcp_stream_end_zcopy(half);
    return true;
}

static void zcopy_cancel(struct hw_lane *lane, struct hw_zcopy *zcopy)
{
    hw_tcp_stream_end_zcopy(half_of(lane, zcopy));
}

const struct hw_pipe_ops hw_tcp_pipe_ops = {.reserve = reserve,
                                            .commit = commit,
                                            .peek = peek,
                                            .consume = consume,
                                            .flush = flush,
                                            .zcopy_post = zcopy_post,
                                            .zcopy_cancel = zcopy_cancel};
