/*
 * Calls an agent. It tries an agent's addresses side by side, the best first,
 * again and again, and never waits.
 */
#ifndef NT_DIAL_H
#define NT_DIAL_H

#include "notify/handshake.h"

struct nt_attempt;

struct nt_dial {
    /* The caller sets the fields of this group, and then calls nt_dial_start(). */
    const struct nt_self *self;
    struct nt_contact to;    /* NT_RENDEZVOUS needs only the addresses */
    struct nt_ticket ticket; /* for NT_RESUME */
    int purpose;             /* enum nt_purpose, but not NT_DATA */
    uint64_t link_id;
    uint64_t received;  /* bytes of the link's stream that we have, for NT_RESUME */
    bool try_local;     /* try the Unix socket before the addresses */
    bool worked_before; /* the first address has led to the agent before; the others are spares */
    int64_t grace_ns;   /* how much longer than usual refusals must last to show that it is gone */
    int epoll_fd;       /* where to watch the sockets, or -1 */
    uint64_t cookie;    /* what epoll reports for them */

    struct nt_attempt
        *attempts; /* one for the Unix socket, if it is tried, and one for each address */
    unsigned attempt_count;
    int64_t began_at;
    int64_t due;   /* when to step even if the sockets are quiet */
    bool accepted; /* a kernel holds a connection of ours, on which the agent has yet to speak */
    char last_error[256]; /* why the address that came closest failed */
    int error_rank;       /* how close that was */

    /*
     * The result after HAUL_OK, until nt_dial_stop(). The caller takes `fd` and `shm_fd` over by
     * storing -1 in them, and may take `seals`.
     */
    struct nt_welcome welcome;
    int index; /* of the address that answered; -1 is the Unix socket */
    int fd;
    int shm_fd;
    struct nt_seals seals;
};

void nt_dial_start(struct nt_dial *dial);
/*
 * Call it when a socket is ready or `due` has passed. HAUL_PENDING until the handshake is done, is
 * refused, or has found the agent gone (HAUL_ELOST). It never gives up on a silent agent: the
 * client keeps that deadline.
 */
int nt_dial_step(struct nt_dial *dial, int64_t now);
void nt_dial_stop(struct nt_dial *dial);

#endif
