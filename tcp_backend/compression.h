/* Decides whether a connection compresses what it sends. */
#ifndef TCP_COMPRESSION_H
#define TCP_COMPRESSION_H

#include <stdatomic.h>

#include "plugin/base/util.h"
#include "tcp_backend/messages.h"

struct tcp_conn;

/* Smaller sends are not timed: they never keep a network busy. */
#define TCP_TIMED_SEND (16 * HW_KIB)

/* What the kernel has counted for a socket. */
struct tcp_socket_counts {
    uint64_t acknowledged;    /* bytes */
    uint64_t busy_us;         /* while it had bytes that were not acknowledged */
    uint64_t rwnd_limited_us; /* of that time, while the receiver's window was full */
};

/* The time that some bytes took, both as moving averages. */
struct tcp_cost {
    double ns;
    double bytes;
};

struct tcp_compression {
    enum tcp_compression_mode mode; /* on which the two ends have agreed */
    atomic_bool active;

    /* What `auto` has measured since its last decision. Threads add to these. */
    _Atomic uint64_t bytes;     /* that the sockets took */
    _Atomic uint64_t own_ns;    /* spent on sending them under the connection's lock */
    _Atomic uint64_t thread_ns; /* and on the threads */

    int64_t decided_at;
    struct tcp_cost cpu;     /* of sending with compression, measured or expected */
    struct tcp_cost network; /* of delivering */
    double backlog; /* how often the sockets held bytes that the network had not taken, up to 1 */
};

/* Returns the mode of a connection whose ends have these: `off` wins, and then `on`. */
static inline enum tcp_compression_mode tcp_compression_agree(enum tcp_compression_mode a,
                                                              enum tcp_compression_mode b)
{
    return a > b ? a : b;
}

/* Notes that a socket took `bytes` in a send that began at `start`. It needs no lock. */
static inline void tcp_compression_note(struct tcp_compression *compression, size_t bytes,
                                        int64_t start, bool on_thread)
{
    atomic_fetch_add_explicit(on_thread ? &compression->thread_ns : &compression->own_ns,
                              (uint64_t)(hw_now() - start), memory_order_relaxed);
    atomic_fetch_add_explicit(&compression->bytes, bytes, memory_order_relaxed);
}

/* Turns `auto` on or off, once enough has been sent to tell. Needs the connection's lock. */
void hw_tcp_compression_decide(struct tcp_conn *conn);

#endif
