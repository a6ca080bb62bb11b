/*
 * A stream as core's pipe. Small blocks pass through a buffer each way, and large ones are lent to
 * the socket. A stream without a socket has no room and no bytes.
 */
#include "tcp_backend/tcp.h"

static struct tcp_stream *stream_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct tcp_stream, lane);
}

static void flush(struct hw_lane *lane)
{
    struct tcp_half *out = &stream_of(lane)->out;

    if (!out->loan && tcp_has_unsent(out) && !out->blocked)
        tcp_move(out);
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

static struct tcp_half *half_of(struct hw_lane *lane, const struct hw_loan *loan)
{
    return loan->outgoing ? &stream_of(lane)->out : &stream_of(lane)->in;
}

static bool lend(struct hw_lane *lane, struct hw_loan *loan)
{
    struct tcp_half *half = half_of(lane, loan);
    struct tcp_engine *tcp = half->stream->conn->tcp;

    if (!half->loan && half->stream->fd >= 0 && hw_tcp_stream_buffer(half)) {
        /* The read that fetched a request's head may have brought the start of its payload. */
        if (!loan->outgoing)
            hw_tcp_take_buffered(half, loan);
        if (!loan->outgoing && loan->left)
            half->stream->read_size = TCP_FIRST_READ;
        tcp_count(tcp, TCP_DIRECT_BYTES, loan->left);
        half->loan = loan;
        tcp->loans++;
    }
    if (half->user != TCP_OWNER || loan->left)
        return false;
    hw_tcp_stream_end_loan(half);
    return true;
}

static void recall(struct hw_lane *lane, struct hw_loan *loan)
{
    hw_tcp_stream_end_loan(half_of(lane, loan));
}

const struct hw_pipe_ops hw_tcp_pipe_ops = {.reserve = reserve,
                                            .commit = commit,
                                            .peek = peek,
                                            .consume = consume,
                                            .flush = flush,
                                            .lend = lend,
                                            .recall = recall};
