/* The system calls that move the bytes of a plain stream's runs. None of them waits. */
#include <errno.h>
#include <limits.h>
#include <sys/socket.h>

#include "plugin/base/copy.h"
#include "tcp_backend/tcp.h"

/* For one call, so that neither a lock nor a cancellation is held up for long. */
#define MAX_RECEIVE (512 * HW_KIB)
#define PIECES 32

size_t hw_tcp_account(struct tcp_half *half, ssize_t result, size_t offered)
{
    if (result > 0) {
        half->blocked = (size_t)result < offered;
        atomic_fetch_add_explicit(&half->stream->traffic, (size_t)result, memory_order_relaxed);
        if (half == &half->stream->in)
            atomic_fetch_add_explicit(&half->stream->received, (size_t)result,
                                      memory_order_relaxed);
        return (size_t)result;
    }
    half->blocked = true;
    if (!result || (errno != EAGAIN && errno != EINTR))
        half->error = result ? errno : ECONNRESET;
    return 0;
}

void hw_tcp_take_buffered(struct tcp_half *in, struct hw_zcopy *zcopy)
{
    while (zcopy->left && in->head < in->tail) {
        struct hw_piece pieces[PIECES];
        size_t count = 0;

        for (; count < PIECES && zcopy->left && in->head < in->tail; count++) {
            size_t length = hw_min(zcopy->pieces->iov_len, in->tail - in->head);

            pieces[count] = (struct hw_piece){(uintptr_t)zcopy->pieces->iov_base,
                                              (uintptr_t)(in->buffer + in->head), length};
            in->head += length;
            hw_zcopy_advance(zcopy, length);
        }
        hw_copy(pieces, count, zcopy->streaming ? HW_COPY_STREAMING : HW_COPY_CACHED);
    }
}

size_t hw_tcp_move_plain(struct tcp_half *half)
{
    struct hw_zcopy *zcopy = half->zcopy;
    struct iovec pieces[IOV_MAX];
    struct msghdr message = {.msg_iov = pieces};
    size_t head = half->wire_tail - half->wire_head;
    bool sends = half == &half->stream->out;
    size_t most = hw_min(half->run_left, sends ? half->stream->send_size : MAX_RECEIVE);
    size_t buffered = hw_min(half->tail - half->head, most);
    size_t offered = buffered;
    int fd = half->stream->fd;

    if (head)
        pieces[message.msg_iovlen++] = (struct iovec){half->wire + half->wire_head, head};
    if (buffered)
        pieces[message.msg_iovlen++] = (struct iovec){half->buffer + half->head, buffered};
    for (size_t i = 0; zcopy && i < zcopy->count && offered < most; i++) {
        size_t length = hw_min(zcopy->pieces[i].iov_len, most - offered);

        if (message.msg_iovlen == IOV_MAX)
            break;
        pieces[message.msg_iovlen++] = (struct iovec){zcopy->pieces[i].iov_base, length};
        offered += length;
    }

    size_t moved =
        hw_tcp_account(half, sends ? sendmsg(fd, &message, MSG_NOSIGNAL) : recvmsg(fd, &message, 0),
                       head + offered);
    size_t of_run = moved - hw_min(moved, head);

    half->wire_head += moved - of_run;
    half->run_left -= of_run;
    half->position += of_run;
    half->head += hw_min(of_run, buffered);
    if (half->head == half->tail)
        tcp_rewind(half);
    if (zcopy && of_run > buffered)
        hw_zcopy_advance(zcopy, of_run - buffered);
    return moved;
}

size_t hw_tcp_fill_plain(struct tcp_half *half)
{
    struct tcp_stream *stream = half->stream;

    tcp_rewind(half);

    size_t size = hw_min(hw_min(stream->read_size, half->run_left), TCP_BUFFER_SIZE - half->head);
    size_t got = hw_tcp_account(half, recv(stream->fd, half->buffer + half->head, size, 0), size);

    half->run_left -= got;
    half->position += got;
    half->tail += got;
    if (got == size)
        stream->read_size = hw_min(4 * stream->read_size, TCP_BUFFER_SIZE);
    return got;
}
