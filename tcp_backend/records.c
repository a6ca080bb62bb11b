/*
 * Moves a sealed stream's bytes. They are encrypted straight from their own memory. Coming in, each
 * record is decrypted into the half's buffer, and none of it leaves there before it has verified.
 */
#include <errno.h>
#include <sys/socket.h>

#include "tcp_backend/tcp.h"

#define WHOLE_RECORD (NT_RECORD_MAX + NT_RECORD_EXTRA)

static size_t room_for_record(const struct tcp_half *half, uint64_t wanted)
{
    size_t length = hw_min(wanted, NT_RECORD_MAX);

    return half->error || half->wire_tail + length + NT_RECORD_EXTRA > TCP_WIRE_SIZE ? 0 : length;
}

static void seal(struct tcp_half *half, const struct iovec *pieces, size_t length)
{
    if (nt_seal_put(&half->seal, pieces, length, half->wire + half->wire_tail))
        half->error = ENOMEM;
    half->wire_tail += length + NT_RECORD_EXTRA;
    half->position += length;
}

/* A request's head has a record to itself, so the receiver can leave the payload to a thread. */
static void seal_some(struct tcp_half *half)
{
    struct hw_zcopy *zcopy = half->zcopy;
    size_t length;

    half->wire_head = half->wire_tail = 0;
    while ((length = room_for_record(half, half->tail - half->head))) {
        seal(half, &(struct iovec){half->buffer + half->head, length}, length);
        half->head += length;
    }
    if (half->head < half->tail)
        return;
    while (zcopy && (length = room_for_record(half, zcopy->left))) {
        seal(half, zcopy->pieces, length);
        hw_zcopy_advance(zcopy, length);
    }
    tcp_rewind(half);
}

size_t hw_tcp_send_records(struct tcp_half *half)
{
    if (half->wire_head == half->wire_tail)
        seal_some(half);

    size_t length = half->wire_tail - half->wire_head;
    int flags = MSG_NOSIGNAL | (half->zcopy && half->zcopy->left ? MSG_MORE : 0);

    if (half->error || !length)
        return 0;

    size_t sent = hw_tcp_account(
        half, send(half->stream->fd, half->wire + half->wire_head, length, flags), length);

    half->wire_head += sent;
    return sent;
}

static int find_record(const struct tcp_half *half, size_t *length)
{
    return nt_record_find(half->wire + half->wire_head, half->wire_tail - half->wire_head, length);
}

/* Reads on in a record with `length` bytes of contents, and as far beyond it as seems useful. */
static size_t receive(struct tcp_half *half, size_t length)
{
    struct tcp_stream *stream = half->stream;
    size_t have = half->wire_tail - half->wire_head;
    uint64_t due = hw_max(length, half->zcopy ? half->zcopy->left : 0);
    uint64_t awaited = due + (due / NT_RECORD_MAX + 1) * NT_RECORD_EXTRA;

    if (!have || half->wire_head > TCP_WIRE_SIZE / 2) {
        memmove(half->wire, half->wire + half->wire_head, have);
        half->wire_head = 0;
        half->wire_tail = have;
    }

    size_t size = hw_min(awaited - have + stream->read_size, TCP_WIRE_SIZE - half->wire_tail);
    size_t got =
        hw_tcp_account(half, recv(stream->fd, half->wire + half->wire_tail, size, 0), size);

    half->wire_tail += got;
    half->drained = half->blocked;
    if (got == size && !half->zcopy)
        stream->read_size = hw_min(4 * stream->read_size, TCP_BUFFER_SIZE);
    return got;
}

_Static_assert(TCP_WIRE_SIZE / 2 >= WHOLE_RECORD, "a record that has begun must fit");

size_t hw_tcp_open_record(struct tcp_half *half)
{
    size_t length;
    size_t got = 0;
    int status = find_record(half, &length);

    if (status == HAUL_PENDING) {
        got = receive(half, length);
        status = find_record(half, &length);
    }
    if (status == HAUL_PENDING)
        return got;
    tcp_rewind(half);
    if (status ||
        nt_seal_get(&half->seal, half->wire + half->wire_head, length, half->buffer + half->head)) {
        half->error = EBADMSG;
        half->blocked = true;
        return got;
    }
    half->wire_head += length + NT_RECORD_EXTRA;
    half->tail += length;
    half->position += length;
    half->blocked = half->drained && find_record(half, &(size_t){0}) == HAUL_PENDING;
    return length;
}

size_t hw_tcp_place_records(struct tcp_half *half)
{
    size_t moved = 0;

    do {
        moved += hw_tcp_open_record(half);
        hw_tcp_take_buffered(half, half->zcopy);
    } while (half->zcopy->left && !half->error && find_record(half, &(size_t){0}) == HAUL_OK);
    return moved;
}
