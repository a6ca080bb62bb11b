/*
 * Moves a stream's bytes in records: all of a sealed stream's, and those that a plain one
 * compresses. Long pieces are compressed or encrypted straight from their memory. Coming in, each
 * record is opened into the half's buffer, and none of it leaves there before it has verified.
 *
 * A plain stream's other bytes go in runs. A run is a head that says how many bytes follow as they
 * are, whenever those are sent, so that socket.c can move them without a copy.
 */
#include <errno.h>
#include <sys/socket.h>

#include "plugin/base/copy.h"
#include "tcp_backend/tcp.h"

#define GATHER_PIECES 32
/* A send's packets also hold a request's head, if it is about this short. */
#define HEAD_ROOM (2 * HW_KIB)
#define WHOLE_RECORD (NT_RECORD_MAX + NT_RECORD_EXTRA)
/* Each run costs the receiver a system call, and compression can begin only at a run's end. */
#define MIN_RUN (256 * HW_KIB)
#define MAX_RUN (4 * HW_MIB)

/* Once so many records in a row have not shrunk, `auto` tries only one in RETRY_EVERY. */
#define MISSES 4
#define RETRY_EVERY 16

_Static_assert(CODER_MAX_BLOCK == WHOLE_RECORD - NT_RECORD_EXTRA, "a record holds one block");

static size_t room_for_record(const struct tcp_half *half, uint64_t wanted)
{
    size_t length = hw_min(wanted, TCP_RECORD_SIZE);
    size_t most = half->stream->send_size + HEAD_ROOM;

    return half->error || half->wire_tail + length + NT_RECORD_EXTRA > most ? 0 : length;
}

/* Returns the size of the compressed bytes at `contents`, or 0 if they go as they are. */
static size_t compress(struct tcp_half *half, const struct iovec *pieces, size_t length,
                       uint8_t *contents)
{
    struct tcp_conn *conn = half->stream->conn;

    if (!conn->compression.active || length < CODER_MIN_BLOCK)
        return 0;

    bool tries = conn->compression.mode == TCP_COMPRESSION_ON || half->misses < MISSES ||
                 half->misses % RETRY_EVERY == 0;
    size_t size =
        tries ? hw_coder_encode(conn->tcp->coder, half->workspace, pieces, length, contents) : 0;

    half->misses = size ? 0 : half->misses + 1;
    if (size) {
        tcp_count(conn->tcp, TCP_COMPRESSION_INPUT_BYTES, length);
        tcp_count(conn->tcp, TCP_COMPRESSION_OUTPUT_BYTES, size);
    }
    return size;
}

static void gather(const struct iovec *pieces, size_t length, uint8_t *to)
{
    while (length) {
        struct hw_piece batch[GATHER_PIECES];
        size_t count = 0;

        for (; length && count < GATHER_PIECES; pieces++) {
            size_t part = pieces->iov_len < length ? pieces->iov_len : length;

            batch[count++] = (struct hw_piece){(uintptr_t)to, (uintptr_t)pieces->iov_base, part};
            to += part;
            length -= part;
        }
        hw_copy(batch, count, HW_COPY_CACHED);
    }
}

static void put_record(struct tcp_half *half, const struct iovec *pieces, size_t length,
                       enum nt_contents contents)
{
    uint8_t *record = half->wire + half->wire_tail;
    struct iovec coded = {record + NT_RECORD_HEAD,
                          compress(half, pieces, length, record + NT_RECORD_HEAD)};
    bool compressed = coded.iov_len;
    size_t size = compressed ? coded.iov_len : length;

    half->position += length;
    if (half->stream->conn->sealed) {
        if (nt_seal_put_as(&half->seal, compressed ? &coded : pieces, size,
                           compressed ? NT_COMPRESSED : contents, record))
            half->error = ENOMEM;
        half->wire_tail += size + NT_RECORD_EXTRA;
        return;
    }
    if (!compressed)
        gather(pieces, length, coded.iov_base);
    nt_record_put_head(record, (struct nt_record_head){size, compressed});
    half->wire_tail += NT_RECORD_HEAD + size;
}

/* A request's head has a record to itself, so the receiver can leave the payload to a thread. */
static void put_records(struct tcp_half *half)
{
    struct hw_zcopy *zcopy = half->zcopy;
    size_t length;

    while ((length = room_for_record(half, half->tail - half->head))) {
        put_record(half, &(struct iovec){half->buffer + half->head, length}, length, NT_CACHED);
        half->head += length;
    }
    if (half->head < half->tail)
        return;
    while (zcopy && (length = room_for_record(half, zcopy->left))) {
        put_record(half, zcopy->pieces, length, NT_COLD);
        hw_zcopy_advance(zcopy, length);
    }
    tcp_rewind(half);
}

static void begin_run(struct tcp_half *half)
{
    bool never_compresses = half->stream->conn->compression.mode == TCP_COMPRESSION_OFF;

    half->run_left =
        never_compresses ? HW_GIB : hw_min(hw_max(half->position / 4, MIN_RUN), MAX_RUN);
    nt_record_put_head(half->wire, (struct nt_record_head){half->run_left});
    half->wire_tail = NT_RECORD_HEAD;
}

static size_t send_some(struct tcp_half *half)
{
    const struct tcp_conn *conn = half->stream->conn;

    if (!half->run_left && half->wire_head == half->wire_tail) {
        half->wire_head = half->wire_tail = 0;
        if (conn->sealed || conn->compression.active)
            put_records(half);
        else
            begin_run(half);
    }
    if (half->run_left)
        return hw_tcp_move_plain(half);

    size_t length = half->wire_tail - half->wire_head;

    if (half->error || !length)
        return 0;

    size_t sent = hw_tcp_account(
        half, send(half->stream->fd, half->wire + half->wire_head, length, MSG_NOSIGNAL), length);

    half->wire_head += sent;
    return sent;
}

size_t hw_tcp_send(struct tcp_half *half)
{
    struct tcp_compression *compression = &half->stream->conn->compression;
    uint64_t waiting = (half->wire_tail - half->wire_head) + (half->tail - half->head) +
                       (half->zcopy ? half->zcopy->left : 0);

    if (compression->mode != TCP_COMPRESSION_AUTO || waiting < TCP_TIMED_SEND)
        return send_some(half);

    int64_t start = hw_now();
    size_t sent = send_some(half);

    tcp_compression_note(compression, sent, start, half->user == TCP_THREAD);
    return sent;
}

/*
 * Stores the head of the next record. Returns HAUL_OK if that can be opened, HAUL_PENDING if more
 * must be read first, and HAUL_EIO if the head is damaged. Any part of a run can be opened.
 */
static int find_record(const struct tcp_half *half, struct nt_record_head *head)
{
    size_t have = half->wire_tail - half->wire_head;
    bool sealed = half->stream->conn->sealed;

    *head = (struct nt_record_head){0};
    if (half->run_left)
        return have ? HAUL_OK : HAUL_PENDING;

    int status = nt_record_get_head(half->wire + half->wire_head, have, head);

    if (status || (!sealed && !head->compressed))
        return status;
    if (head->length > NT_RECORD_MAX)
        return HAUL_EIO;
    return have >= head->length + (sealed ? NT_RECORD_EXTRA : NT_RECORD_HEAD) ? HAUL_OK
                                                                              : HAUL_PENDING;
}

/* Reads on in a record with `length` bytes of contents, and as far beyond it as seems useful. */
static size_t receive(struct tcp_half *half, size_t length)
{
    struct tcp_stream *stream = half->stream;
    size_t have = half->wire_tail - half->wire_head;
    uint64_t due = hw_max(length, half->zcopy ? half->zcopy->left : 0);
    uint64_t awaited = due + (due / TCP_RECORD_SIZE + 1) * NT_RECORD_EXTRA;

    if (!have || half->wire_head > TCP_WIRE_SIZE / 2) {
        memmove(half->wire, half->wire + half->wire_head, have);
        half->wire_head = 0;
        half->wire_tail = have;
    }

    /* One long run is likely to follow another, and its bytes should not pass through here. */
    size_t size = half->run_was_long && have < NT_RECORD_HEAD
                      ? NT_RECORD_HEAD - have
                      : hw_min(awaited - have + stream->read_size, TCP_WIRE_SIZE - half->wire_tail);
    size_t got =
        hw_tcp_account(half, recv(stream->fd, half->wire + half->wire_tail, size, 0), size);

    half->wire_tail += got;
    half->drained = half->blocked;
    if (got == size && !half->zcopy)
        stream->read_size = hw_min(4 * stream->read_size, TCP_BUFFER_SIZE);
    return got;
}

_Static_assert(TCP_WIRE_SIZE / 2 >= WHOLE_RECORD, "a record that has begun must fit");

/* Copies what has been read of a run to the buffer. Returns how many bytes, which may be none. */
static size_t open_run(struct tcp_half *half, struct nt_record_head head)
{
    if (!half->run_left) {
        half->run_left = head.length;
        half->wire_head += NT_RECORD_HEAD;
    }

    size_t length = hw_min(hw_min(half->run_left, half->wire_tail - half->wire_head),
                           TCP_BUFFER_SIZE - half->head);

    memcpy(half->buffer + half->head, half->wire + half->wire_head, length);
    half->wire_head += length;
    half->run_left -= length;
    return length;
}

/* Decrypts and decompresses a record to the buffer. Returns the bytes there, or 0 if it is damaged.
 */
static size_t open_whole(struct tcp_half *half, struct nt_record_head head)
{
    struct tcp_conn *conn = half->stream->conn;
    uint8_t *record = half->wire + half->wire_head;
    uint8_t *to = half->buffer + half->head;
    uint8_t *contents = head.compressed ? record + NT_RECORD_HEAD : to;

    half->wire_head += head.length + (conn->sealed ? NT_RECORD_EXTRA : NT_RECORD_HEAD);
    if (conn->sealed && nt_seal_get(&half->seal, record, head.length, contents))
        return 0;
    if (!head.compressed)
        return head.length;

    size_t length = hw_coder_decode(conn->tcp->coder, half->workspace, contents, head.length, to);

    if (length) {
        tcp_count(conn->tcp, TCP_DECOMPRESSION_INPUT_BYTES, head.length);
        tcp_count(conn->tcp, TCP_DECOMPRESSION_OUTPUT_BYTES, length);
    }
    return length;
}

size_t hw_tcp_open_record(struct tcp_half *half)
{
    struct nt_record_head head;
    size_t got = 0;
    int status = find_record(half, &head);

    if (status == HAUL_PENDING) {
        got = receive(half, head.length);
        status = find_record(half, &head);
    }
    if (status == HAUL_PENDING)
        return got;
    tcp_rewind(half);

    bool is_run = !status && !half->stream->conn->sealed && !head.compressed;
    size_t length = is_run ? open_run(half, head) : status ? 0 : open_whole(half, head);

    if (!is_run && !length) {
        half->error = EBADMSG;
        half->blocked = true;
        return got;
    }
    if (head.length)
        half->run_was_long = head.length > NT_RECORD_MAX;
    half->tail += length;
    half->position += length;
    half->blocked = half->drained && find_record(half, &head) == HAUL_PENDING;
    return hw_max(length, NT_RECORD_HEAD);
}

size_t hw_tcp_place_records(struct tcp_half *half)
{
    struct nt_record_head head;
    size_t moved = 0;

    do {
        moved += hw_tcp_open_record(half);
        hw_tcp_take_buffered(half, half->zcopy);
    } while (half->zcopy->left && !half->error && find_record(half, &head) == HAUL_OK);
    return moved;
}
