/* Decides whether a connection compresses what it sends. */
#ifndef TCP_COMPRESSION_H
#define TCP_COMPRESSION_H

#include <stdatomic.h>

#include "plugin/base/util.h"
#include "tcp_backend/messages.h"

struct tcp_conn;

/* Smaller sends are not timed: they never keep a network busy. */
#define TCP_TIMED_SEND (16 * HW_KIB)

/* What the kernel has counted for a socket, in microseconds. */
struct tcp_socket_times {
    uint64_t busy;         /* it had bytes that were not acknowledged */
    uint64_t rwnd_limited; /* of that time, the receiver's window was full */
};

struct tcp_compression {
    enum tcp_compression_mode mode; /* on which the two ends have agreed */
    atomic_bool active;

    /* What `auto` has measured since its last decision. Threads add to these. */
    _Atomic uint64_t bytes;     /* that the sockets took */
    _Atomic uint64_t own_ns;    /* spent on sending them under the connection's lock */
    _Atomic uint64_t thread_ns; /* and on the threads */

    int64_t decided_at;
    /* Moving averages over the last few decisions. */
    double cpu_ns;     /* that sending takes, or would take, with compression */
    double network_ns; /* for which the sockets were busy */
    double backlog;    /* how often they held bytes that the network had not taken, from 0 to 1 */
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
