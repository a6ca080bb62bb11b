/*
 * What the files of the TCP engine share. A connection has one lane, made of one or more streams.
 * Each stream is a pipe on a socket of its own, which the initiator dials, and replaces when it
 * breaks. A half is one direction of a stream.
 *
 * The files, from the lowest up: socket (system calls), records (encryption and compression),
 * threads, stream (attaching and stepping a socket), pipe (core's operations), reconnect (when to
 * dial), reports (the target's progress), spare_streams (how many streams), conn, engine.
 *
 * Unless its comment says otherwise, each function needs the connection's lock, which core holds.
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

/*
 * The kernel's packets hold a little under 64 KiB, depending on the MTU. A record fits one, so that
 * a send leaves no tiny packet at its end.
 */
#define TCP_RECORD_SIZE (60 * HW_KIB)
/* It is also the most payload in one send. */
#define TCP_BUFFER_SIZE (4 * TCP_RECORD_SIZE)
/* For the records of one receive: a request's head, and 512 KiB of its payload. */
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
 * One direction of a stream. Only the party that `user` names may touch the other members: the
 * holder of the connection's lock, or one of the threads. `user` changes under the threads' lock.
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
    size_t send_size;                /* the most payload in one send */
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

/* Adds to one of the engine's metrics. Any thread may call it. */
static inline void tcp_count(struct tcp_engine *tcp, enum tcp_counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&tcp->counters[counter], amount, memory_order_relaxed);
}

/*
 * Empties the half's buffer. Core aligns payloads to cache lines by their position in the stream,
 * so the buffer restarts at the same offset in a cache line. Only the half's user may call it.
 */
static inline void tcp_rewind(struct tcp_half *half)
{
    half->head = half->tail = half->position % HW_CACHE_LINE;
}

/*
 * Returns true if an outgoing half has buffered bytes to send, apart from a zero-copy operation's.
 */
static inline bool tcp_has_unsent(const struct tcp_half *out)
{
    return out->head < out->tail || out->wire_head < out->wire_tail;
}

/*
 * ---- socket.c and records.c. Only the half's user may call these functions, and it needs no lock.
 * Each makes one system call at most. A run is a span of a plain stream that is sent as it is.
 */

/*
 * Records the result of a send or a receive that offered `offered` bytes: updates the counts,
 * `blocked` and `error`. Returns the number of bytes moved.
 */
size_t hw_tcp_account(struct tcp_half *half, ssize_t result, size_t offered);
/* Copies bytes from an incoming half's buffer to the zero-copy operation, until either runs out. */
void hw_tcp_take_buffered(struct tcp_half *in, struct hw_zcopy *zcopy);
/*
 * Moves bytes of the current run. An outgoing half sends the run's header, the buffer and then the
 * zero-copy operation. An incoming half receives into its zero-copy operation. Returns the number
 * of bytes moved.
 */
size_t hw_tcp_move_plain(struct tcp_half *half);
/* Receives bytes of the current run into the half's empty buffer. Returns the number received. */
size_t hw_tcp_fill_plain(struct tcp_half *half);
/* Sends the buffer and then the zero-copy operation, in records or runs. Returns the bytes sent. */
size_t hw_tcp_send(struct tcp_half *half);
/* Fills the empty buffer with the next record, if that verifies. Returns 0 if nothing moved. */
size_t hw_tcp_open_record(struct tcp_half *half);
/* Fills the half's zero-copy operation from records that verify. Returns 0 if nothing moved. */
size_t hw_tcp_place_records(struct tcp_half *half);

/* Returns true if an incoming half's next bytes can be read from the socket as they are. */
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

/* Prepares a pool of at most `size` threads, and starts none yet. It runs when the engine opens. */
void hw_tcp_threads_init(struct tcp_threads *threads, unsigned size);
/* Joins the threads. It runs when the engine closes, with no connection left and no lock held. */
void hw_tcp_threads_destroy(struct tcp_threads *threads);
/*
 * Hands the half to a thread, which moves its zero-copy operation. The thread gives the half back,
 * and wakes the connection, when the operation is complete or the socket stalls. Returns false if
 * there is no thread.
 */
bool hw_tcp_threads_take(struct tcp_threads *threads, struct tcp_half *half);
/* Takes the half back from the threads. It waits at most for one system call of a thread. */
void hw_tcp_threads_cancel_zcopy(struct tcp_threads *threads, struct tcp_half *half);

/* ---- stream.c */

/*
 * Replaces the stream's socket with `*fd`, takes that and the seals over, and tells core that the
 * pipe has restarted.
 */
void hw_tcp_stream_attach(struct tcp_stream *stream, int *fd, struct nt_seals *seals);
/* Closes the stream's socket, if it has one, and discards its buffered bytes and operations. */
void hw_tcp_stream_detach(struct tcp_stream *stream);
/* Ends the half's zero-copy operation, if it has one. Afterwards no thread touches its memory. */
void hw_tcp_stream_end_zcopy(struct tcp_half *half);
/* Returns the poll() events that the stream waits for: POLLIN, POLLOUT, both or none. */
unsigned hw_tcp_stream_events(const struct tcp_stream *stream);
/*
 * Sends and receives what it can without blocking, and closes a socket that has failed. Returns
 * true if it did any work.
 */
bool hw_tcp_stream_step(struct tcp_stream *stream);
/*
 * Makes the events that the stream waits for wake the connection. Returns false if there is work
 * already.
 */
bool hw_tcp_stream_arm(struct tcp_stream *stream);
/* Frees the stream's buffers that are empty. */
void hw_tcp_stream_trim(struct tcp_stream *stream);
/*
 * Allocates the half's buffers if it has none. Without memory, it fails the connection and returns
 * false.
 */
bool hw_tcp_stream_buffer(struct tcp_half *half);

/* ---- pipe.c */

extern const struct hw_pipe_ops hw_tcp_pipe_ops;

/* ---- reconnect.c, for the initiator */

/*
 * Dials a socket for the stream, if core wants the stream and it has no socket or a silent one.
 * Returns true if it did any work.
 */
bool hw_tcp_reconnect_step(struct tcp_stream *stream);
/* Returns the nanoseconds until hw_tcp_reconnect_step() must run again, or HW_SLEEP_FOREVER. */
int64_t hw_tcp_reconnect_next_timeout(const struct tcp_stream *stream);
/* Stops the stream's dial, if it has one, and clears its counts of failures and stalls. */
void hw_tcp_reconnect_reset(struct tcp_stream *stream);

/* ---- reports.c */

/*
 * Target: sends a progress report if one is due. Returns the nanoseconds until it must be called
 * again, or HW_SLEEP_FOREVER.
 */
int64_t hw_tcp_report_progress(struct tcp_conn *conn);
/* Initiator: notes the streams in a progress report. Returns HAUL_EIO if it is malformed. */
int hw_tcp_report_receive(struct tcp_conn *conn, struct hw_reader *in);

/* ---- spare_streams.c */

/* Takes one more of the connection's streams into use, as yet without a socket. */
void hw_tcp_streams_add(struct tcp_conn *conn);
/* Closes all streams but the first `kept`, and releases their descriptors. */
void hw_tcp_streams_close(struct tcp_conn *conn, unsigned kept);
/*
 * Handles the initiator's request for streams, or the target's answer. Returns HAUL_OK, or HAUL_EIO
 * if the message is malformed.
 */
int hw_tcp_spares_message(struct tcp_conn *conn, struct hw_reader *in);
/* Initiator: asks for the streams that core wants, and closes them when they have been idle. */
void hw_tcp_spares_step(struct tcp_conn *conn);
/* Initiator: notes that the connection has become idle. */
void hw_tcp_spares_idle(struct tcp_conn *conn);
/* Returns the nanoseconds for which hw_tcp_spares_step() need not be called. */
int64_t hw_tcp_spares_next_timeout(const struct tcp_conn *conn);

/* ---- conn.c: the operations of these names in hw_engine_ops */

/* Allocates the connection's state, and on the initiator sends the hello. Returns a status. */
int hw_tcp_conn_open(struct hw_conn *core);
/* Handles the peer's hello, or a later message. Returns HAUL_EIO if it is malformed. */
int hw_tcp_conn_message(struct hw_conn *core, const struct hw_msg *message);
/*
 * Target: gives a new data connection to the stream that it names. Returns HAUL_OK, or the status
 * with which to refuse it.
 */
int hw_tcp_conn_accept(struct hw_conn *core, struct nt_conn_request *request);
/* Steps each stream, and on the initiator each dial. Returns true if it did any work. */
bool hw_tcp_conn_progress(struct hw_conn *core);
/* Prepares the connection for sleep. Returns the nanoseconds until it needs progress again. */
int64_t hw_tcp_conn_arm(struct hw_conn *core);
/* Frees an idle connection's buffers, and lets it try its failed rails again. */
void hw_tcp_conn_idle(struct hw_conn *core);
/* Closes all sockets and takes all halves back from the threads. Always returns HAUL_OK. */
int hw_tcp_conn_close(struct hw_conn *core);
/* Frees a connection that has been closed. */
void hw_tcp_conn_free(struct hw_conn *core);

#endif
