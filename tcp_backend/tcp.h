/*
 * What the files of the TCP engine share. A connection has one lane, made of one or more streams.
 * Each stream is a pipe on a socket of its own, which the initiator dials and replaces.
 *
 * From the lowest file up: socket (system calls), records (sealing, compression), threads, stream
 * (a socket comes and goes), pipe (core's operations), reconnect (when to dial), spare_streams (how
 * many), conn, engine. Unless a comment says otherwise, all is under the connection's lock.
 */
#ifndef TCP_TCP_H
#define TCP_TCP_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "notify/dial.h"
#include "plugin/base/error.h"
#include "plugin/base/util.h"
#include "plugin/base/workqueue.h"
#include "plugin/engine/engine.h"
#include "tcp_backend/coder/coder.h"
#include "tcp_backend/compression.h"
#include "tcp_backend/messages.h"
#include "tcp_backend/rails.h"

/* The kernel's packets hold a little under 64 KiB, so 256 KiB would leave a tiny fifth one. */
#define TCP_BUFFER_SIZE (240 * HW_KIB)
/* For the records of one system call: a request's head, and 512 KiB of its payload. */
#define TCP_WIRE_SIZE (8 * (NT_RECORD_MAX + NT_RECORD_EXTRA) + 8 * HW_KIB)
/* After a large payload, a read takes little more than the next request's head. */
#define TCP_FIRST_READ (4 * HW_KIB)
/* The target reports a stream on which it has received bytes and sent none for this long. */
#define TCP_REPORT_DELAY (100 * HW_MS)

enum tcp_counter {
    TCP_CONNECTIONS,
    TCP_RECONNECTS,
    TCP_RAIL_CONNECTIONS,
    TCP_DIRECT_BYTES,
    TCP_THREAD_BYTES,
    TCP_DAMAGED_RECORDS,
    TCP_COMPRESSION_INPUT_BYTES,
    TCP_COMPRESSION_OUTPUT_BYTES,
    TCP_DECOMPRESSION_INPUT_BYTES,
    TCP_DECOMPRESSION_OUTPUT_BYTES,
    TCP_COUNTERS
};

enum tcp_user { TCP_OWNER, TCP_QUEUE, TCP_THREAD };

/*
 * One direction of a stream. Whoever `user` names may touch the rest; it changes under the
 * threads' lock.
 */
struct tcp_half {
    struct tcp_stream *stream;
    uint8_t *buffer; /* made on first use */
    size_t head;     /* the bytes from here to `tail` are unsent, or unread */
    size_t tail;
    uint64_t position;      /* bytes of the stream that have left the buffer, or entered it */
    struct hw_zcopy *zcopy; /* its bytes follow the buffer's */
    bool blocked;           /* the socket is full, or empty, until poll() says otherwise */
    int error;              /* an errno that has ended the socket */

    /* Records lie between the buffer or the zero-copy operation and the socket. */
    struct nt_seal seal;
    uint8_t *wire;    /* made with the buffer */
    size_t wire_head; /* the records from here to `wire_tail` are unsent, or unopened */
    size_t wire_tail;
    bool drained; /* the last read emptied the socket; `blocked` once no whole record is left */
    struct coder_workspace *workspace; /* made with the buffer */
    unsigned misses;                   /* the records in a row that compression has not shrunk */
    size_t run_left;   /* on a plain stream, the bytes that pass as they are before the next head */
    bool run_was_long; /* the last head that came in began a run longer than a record */

    _Atomic int user; /* enum tcp_user */
    atomic_bool zcopy_cancelled;
    struct hw_work work;
};

/* The initiator's view of whether a stream's socket still works. */
struct tcp_reconnect {
    struct nt_dial *dial;  /* of the next socket, or NULL */
    struct tcp_rail *rail; /* over which `dial` goes, or NULL */
    unsigned failures;     /* dials in a row that failed */
    int64_t failing_since; /* when the first of them did */
    int64_t due;           /* when to step next */

    int64_t moved_at;     /* when bytes last moved; 0 while core waits for nothing */
    int64_t delivered_at; /* when bytes were last known to have reached either end */
    bool reported;        /* the target has reported bytes since the last check */
    uint64_t traffic;     /* the stream's count at the last check */
    uint64_t received;    /* the stream's count at the last check */
    int unacknowledged;   /* the socket's send queue at the last check */

    unsigned stalls;        /* sockets in a row that fell silent */
    int64_t stalled_at;     /* when a silent socket was last replaced */
    int64_t stalling_since; /* when `backoff` began to grow */
    int64_t backoff;        /* added to the time for which a socket may be silent */
};

struct tcp_stream {
    struct hw_lane lane;
    struct tcp_conn *conn;
    int fd;                /* or -1 */
    struct tcp_rail *rail; /* over which the initiator dialled it, or NULL */
    unsigned watched;      /* the POLLIN and POLLOUT that wake the connection */
    uint32_t dials;        /* numbers the sockets, so that an old one never replaces a newer */
    size_t read_size;
    struct tcp_socket_counts counts; /* at the last decision on compression */
    struct tcp_half out;
    struct tcp_half in;
    _Atomic uint64_t traffic;  /* bytes both ways; threads add to it */
    _Atomic uint64_t received; /* the incoming part of `traffic` */
    uint64_t seen_traffic;     /* the target's: `traffic` when reports.c last looked */
    uint64_t seen_received;    /* the target's: `received` at that time */
    struct tcp_reconnect reconnect;
};

/* The streams beyond a connection's first. The initiator alone uses the last three members. */
struct tcp_spares {
    unsigned reserved; /* descriptors, of the process's allowance */
    unsigned asked;    /* the number of streams in a request that has no answer yet, or 0 */
    int64_t ask_after;
    int64_t close_at; /* while the connection is idle; else 0 */
};

struct tcp_conn {
    struct hw_conn *core;
    struct tcp_engine *tcp;
    struct tcp_stream *streams;
    unsigned stream_count; /* how many of them the two ends have agreed on */
    unsigned max_streams;
    struct tcp_spares spares;
    uint64_t traffic; /* of all streams, at the last step */
    bool sealed;      /* false only if both ends have encryption=off */
    bool warned_of_damage;
    struct tcp_compression compression;

    /* The target's. */
    uint32_t unreported; /* a bit for each stream that has received bytes, and sent none since */
    int64_t report_due;  /* when to report them, or 0 */

    /* The initiator's. */
    struct nt_ticket ticket;
    int64_t opened_at;
    int64_t round_trip; /* of the hello */
    struct tcp_rail rails[TCP_MAX_RAILS];
    unsigned rail_count;
};

struct tcp_threads {
    pthread_mutex_t lock;
    struct hw_workqueue queue;
};

struct tcp_engine {
    struct hw_engine *core;
    const char *devices;
    const struct coder_loops *coder;
    enum tcp_compression_mode compression;
    bool plain;           /* the option encryption is off */
    unsigned min_streams; /* for a large transfer to one peer, if `devices` does not need more */
    unsigned max_streams;
    atomic_uint zcopies; /* that are under way, on all connections */
    struct tcp_threads threads;
    _Atomic uint64_t counters[TCP_COUNTERS];
};

static inline void tcp_count(struct tcp_engine *tcp, enum tcp_counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&tcp->counters[counter], amount, memory_order_relaxed);
}

/* Core aligns payloads in the stream for its copies, so an empty buffer starts in step with it. */
static inline void tcp_rewind(struct tcp_half *half)
{
    half->head = half->tail = half->position % HW_CACHE_LINE;
}

/* Whether an outgoing half has bytes for the socket, beside those of its zero-copy operation. */
static inline bool tcp_has_unsent(const struct tcp_half *out)
{
    return out->head < out->tail || out->wire_head < out->wire_tail;
}

/* ---- socket.c and records.c. These are for the half's user, and make one system call at most. */

/* Notes the result of a call that offered `offered` bytes. Returns how many moved. */
size_t hw_tcp_account(struct tcp_half *half, ssize_t result, size_t offered);
/* Copies what an incoming half's buffer holds to the zero-copy operation, as far as that reaches.
 */
void hw_tcp_take_buffered(struct tcp_half *in, struct hw_zcopy *zcopy);
/*
 * Within a run, sends its head, the buffer and then the zero-copy operation, or fills the zero-copy
 * operation. Returns the bytes moved.
 */
size_t hw_tcp_move_plain(struct tcp_half *half);
/* Within a run, fills the half's empty buffer. Returns the bytes read. */
size_t hw_tcp_fill_plain(struct tcp_half *half);
/* Sends the buffer and then the zero-copy operation, in records or runs. Returns the bytes sent. */
size_t hw_tcp_send(struct tcp_half *half);
/* Fills the empty buffer with the next record, if that verifies. Returns 0 if nothing moved. */
size_t hw_tcp_open_record(struct tcp_half *half);
/* Fills the half's zero-copy operation from records that verify. Returns 0 if nothing moved. */
size_t hw_tcp_place_records(struct tcp_half *half);

/* Whether the next bytes of an incoming half can be read from the socket as they are. */
static inline bool tcp_reads_plain(const struct tcp_half *in)
{
    return in->run_left && in->wire_head == in->wire_tail;
}

/* Sends what the half has, or fills its zero-copy operation. Returns 0 if nothing moved. */
static inline size_t tcp_move(struct tcp_half *half)
{
    if (half == &half->stream->out)
        return hw_tcp_send(half);
    return tcp_reads_plain(half) ? hw_tcp_move_plain(half) : hw_tcp_place_records(half);
}

/* Fills an incoming half's empty buffer. Returns 0 if nothing moved. */
static inline size_t tcp_fill(struct tcp_half *half)
{
    return tcp_reads_plain(half) ? hw_tcp_fill_plain(half) : hw_tcp_open_record(half);
}

/* ---- threads.c */

void hw_tcp_threads_init(struct tcp_threads *threads, unsigned size);
void hw_tcp_threads_destroy(struct tcp_threads *threads);
/*
 * Has a thread move the half's zero-copy operation. It gives the half back, and wakes the
 * connection, when the zero-copy operation is through or the socket stalls. False if there is no
 * thread.
 */
bool hw_tcp_threads_take(struct tcp_threads *threads, struct tcp_half *half);
/* Makes the caller the half's user. It waits for a thread's system call at most. */
void hw_tcp_threads_cancel_zcopy(struct tcp_threads *threads, struct tcp_half *half);

/* ---- stream.c */

/* Takes `*fd` and its seals over in place of the present socket, and has core start the pipe
 * afresh. */
void hw_tcp_stream_attach(struct tcp_stream *stream, int *fd, struct nt_seals *seals);
/* Closes the socket, if there is one, and forgets all that was under way on it. */
void hw_tcp_stream_detach(struct tcp_stream *stream);
/* Takes the half's zero-copy operation from its thread, and forgets it. */
void hw_tcp_stream_end_zcopy(struct tcp_half *half);
/* The POLLIN and POLLOUT that the stream waits for. */
unsigned hw_tcp_stream_events(const struct tcp_stream *stream);
/* Moves what can move now. True if anything did. */
bool hw_tcp_stream_step(struct tcp_stream *stream);
/* Has the stream's events wake the connection. False if there is work already. */
bool hw_tcp_stream_arm(struct tcp_stream *stream);
/* Frees the buffers that are empty. */
void hw_tcp_stream_trim(struct tcp_stream *stream);
/* Gives the half its buffers if it has none. False, and the connection fails, without memory. */
bool hw_tcp_stream_buffer(struct tcp_half *half);

/* ---- pipe.c */

extern const struct hw_pipe_ops hw_tcp_pipe_ops;

/* ---- reconnect.c, for the initiator */

/* Dials the stream if core wants it and it has no socket, or a silent one. True if it did work. */
bool hw_tcp_reconnect_step(struct tcp_stream *stream);
/* For how long that needs no call. */
int64_t hw_tcp_reconnect_next_timeout(const struct tcp_stream *stream);
/* Ends a dial, and forgets past trouble. */
void hw_tcp_reconnect_reset(struct tcp_stream *stream);

/* ---- reports.c */

/*
 * Target: sends a progress report if one is due. Returns the nanoseconds until it must be called
 * again, or HW_SLEEP_FOREVER.
 */
int64_t hw_tcp_report_progress(struct tcp_conn *conn);
/* Initiator: notes the streams that a progress report names. Returns HAUL_EIO if it is malformed.
 */
int hw_tcp_report_receive(struct tcp_conn *conn, struct hw_reader *in);

/* ---- spare_streams.c */

/* Takes one more of the connection's streams into use, as yet without a socket. */
void hw_tcp_streams_add(struct tcp_conn *conn);
/* Closes the spare streams and releases their descriptors. With `all`, closes the first too. */
void hw_tcp_streams_close(struct tcp_conn *conn, bool all);
/* Handles the peer's request for streams, or its answer to one. HAUL_EIO if it is malformed. */
int hw_tcp_spares_message(struct tcp_conn *conn, struct hw_reader *in);
/* Initiator: asks for the streams that core wants, and closes them when they have been idle. */
void hw_tcp_spares_step(struct tcp_conn *conn);
/* Initiator: notes that the connection has become idle. */
void hw_tcp_spares_idle(struct tcp_conn *conn);
/* Returns the nanoseconds for which hw_tcp_spares_step() need not be called. */
int64_t hw_tcp_spares_next_timeout(const struct tcp_conn *conn);

/* ---- conn.c: the operations of these names in hw_engine_ops */

int hw_tcp_conn_open(struct hw_conn *core);
int hw_tcp_conn_message(struct hw_conn *core, const struct hw_msg *message);
int hw_tcp_conn_accept(struct hw_conn *core, struct nt_conn_request *request);
bool hw_tcp_conn_progress(struct hw_conn *core);
int64_t hw_tcp_conn_arm(struct hw_conn *core);
void hw_tcp_conn_idle(struct hw_conn *core);
int hw_tcp_conn_close(struct hw_conn *core);
void hw_tcp_conn_free(struct hw_conn *core);

#endif
