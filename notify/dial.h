/*
 * The dialler: connects to an agent and completes the handshake, without ever blocking. It races
 * the agent's addresses, the best first, and retries each with a growing back-off. Links, the
 * rendezvous and the TCP engine's data connections all use it.
 *
 * A dial has no lock of its own. One thread at a time may use it.
 */
#ifndef NT_DIAL_H
#define NT_DIAL_H

#include "notify/handshake.h"
#include "plugin/base/util.h"

struct nt_attempt;

/* How far a failed attempt got. A dial reports the error of the attempt that got furthest. */
enum nt_error_rank { NT_NO_SOCKET = 1, NT_NO_ROUTE, NT_REFUSED, NT_NO_ANSWER, NT_ANSWERED };

struct nt_dial {
    /* The owner sets the fields of this group, and then calls nt_dial_start(). */
    const struct nt_self *self;
    struct nt_contact to;    /* NT_RENDEZVOUS needs only the addresses */
    struct nt_ticket ticket; /* for NT_RESUME and NT_DATA */
    int purpose;             /* enum nt_purpose */
    uint64_t link_id;
    uint64_t received;  /* for NT_RESUME: how many bytes of the link's stream we have */
    bool try_local;     /* try the Unix socket before the addresses */
    bool worked_before; /* the first address has led to the agent before; the others are spares */
    int64_t grace_ns; /* added to the time for which refusals must last before it counts as gone */
    int64_t round_trip_ns;    /* of the path, or 0 if unknown; it lengthens the timeouts */
    int64_t reply_timeout_ns; /* for each handshake message; 0 derives it from the option timeout */
    const char *device;       /* the interface to connect from, or NULL for any */
    struct nt_address from;   /* with `device`: the source address */
    int epoll_fd;             /* where to watch the sockets, or -1 */
    uint64_t cookie;          /* what epoll reports for them */
    /*
     * Optional. Runs once the agent has proved itself, just before `hello` is sent, and may change
     * it. Any result but HAUL_OK ends the dial with that status.
     */
    int (*before_hello)(struct nt_hello *hello, void *arg);
    void *arg;

    /* One attempt for the Unix socket, if it is tried, and one for each address. */
    struct nt_attempt *attempts;
    unsigned attempt_count;
    int64_t began_at;
    int64_t due;   /* when to step even if the sockets are quiet */
    bool accepted; /* a kernel has accepted our connection, but the agent has yet to answer */
    char last_error[256]; /* the address that got furthest, and why it failed */
    int error_rank;       /* enum nt_error_rank of `last_error` */

    /*
     * The result after HAUL_OK, until nt_dial_stop(). The owner takes `fd` and `shm_fd` over by
     * storing -1 in them, and may take `seals`. `fd` is still in `epoll_fd`.
     */
    struct nt_welcome welcome;
    int index; /* of the address that answered; -1 is the Unix socket */
    int fd;
    int shm_fd;
    struct nt_seals seals;
};

/* Prepares a new or stopped dial. It opens no socket before the first nt_dial_step(). */
void nt_dial_start(struct nt_dial *dial);
/*
 * Advances the dial. Call it when epoll reports the cookie, or `due` has passed. Returns
 * HAUL_PENDING while it goes on, HAUL_OK once the agent has accepted us, HAUL_ELOST if the agent is
 * gone, and else the status of the agent's refusal. It never gives up on a silent agent, so the
 * owner needs a deadline of its own.
 *
 * A dial for NT_DATA makes one try, and returns HAUL_EIO if that fails: the TCP engine may choose
 * another NIC for the next.
 */
int nt_dial_step(struct nt_dial *dial, int64_t now);
/* Closes every socket that the owner has not taken, and frees the attempts. Call it at any stage.
 */
void nt_dial_stop(struct nt_dial *dial);

/* Returns how many nanoseconds to wait before the next try, after `failures` in a row. */
static inline int64_t nt_dial_backoff(unsigned failures)
{
    return HW_MS << hw_min(failures - 1, 6);
}

#endif
