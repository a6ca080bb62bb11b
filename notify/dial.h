/* The calling side of the handshake. It tries each address in turn, again and again, and never
 * waits. */
#ifndef NT_DIAL_H
#define NT_DIAL_H

#include "notify/handshake.h"

/* In place of a purpose: only find out whether the agent still lives. */
#define NT_PROBE 0

struct nt_dial {
    /* Set these and call nt_dial_start(). */
    const struct nt_self *self;
    struct nt_contact to; /* NT_MEET needs only the addresses */
    int purpose;
    uint64_t link_id;
    uint64_t received;
    bool try_local; /* the Unix socket first */
    int epoll_fd;   /* or -1 */
    uint64_t cookie;

    int fd;
    int index; /* of the address in use; -1 is the Unix socket */
    enum { NT_DIAL_RESTING, NT_DIAL_CONNECTING, NT_DIAL_GREETING, NT_DIAL_WELCOME } phase;
    int64_t due;        /* when to step though `fd` is quiet */
    int64_t gone_since; /* since when every address has shown that the agent is not there, or 0 */
    bool round_gone;
    unsigned rounds;
    char trouble[256]; /* with the address that came closest */
    uint8_t challenge[NT_CHALLENGE_SIZE];
    struct nt_letter letter;

    /* After HAUL_OK, with `fd`; the caller takes the descriptors by storing -1. */
    struct nt_welcome welcome;
    int shm_fd;
};

void nt_dial_start(struct nt_dial *dial);
/*
 * Call it when `fd` is ready or `due` has passed. HAUL_PENDING until it is through, is refused, or
 * has found the agent gone (HAUL_ELOST). Giving up on a silent one is the caller's business.
 */
int nt_dial_step(struct nt_dial *dial, int64_t now);
void nt_dial_stop(struct nt_dial *dial);

#endif
