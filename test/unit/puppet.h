/*
 * A real agent with one session, whose peer is the test: the link ends in a socket, and the
 * engine's pipe in two buffers. Regions lie at fixed addresses between inaccessible pages.
 */
#ifndef T_PUPPET_H
#define T_PUPPET_H

#include "plugin/core/state/session.h"

#define PUPPET_WRITABLE UINT64_C(0x20010000)  /* region 1, published as "kv" */
#define PUPPET_READ_ONLY UINT64_C(0x20030000) /* region 2, which no store can change */
#define PUPPET_REGION_SIZE 0x10000

struct puppet {
    struct hw_agent *agent;
    struct hw_session *session;
    haul_region_t writable;
    int fd;
    struct nt_seals seals;   /* of the link */
    struct nt_fifo received; /* from the link, and not yet taken */
    unsigned reaches;        /* calls of the direct lane's reach() */

    const uint8_t *pipe_in; /* what the agent has yet to read */
    size_t pipe_in_length;
    size_t max_span; /* the most that the pipe gives at once */
    uint8_t pipe_out[4096];
    size_t pipe_out_length; /* may count more than was kept */
};

extern struct puppet puppet;

/* As an initiator, the agent knows the peer to have the same two regions. */
void puppet_open(bool initiator);
/* Leaves a target's peer no reach until it shows proofs, such as the stored ones. */
void puppet_hold_selecting_blob(void);
/* Drops the link, destroys the agent, and frees the rest. */
void puppet_close(void);
/* Sends bytes on the link, in one record. */
void puppet_put(const void *bytes, size_t length);
/* Lets the agent run until it has nothing to do. */
void puppet_run(void);
/* Does puppet_put() and then puppet_run(). */
void puppet_send(const void *bytes, size_t length);
/* Makes these bytes the pipe's input, and does puppet_run(). */
void puppet_pipe(const void *bytes, size_t length);
/* What the agent has sent on the link since the last call. */
size_t puppet_receive(void *bytes, size_t room);

#endif
