/* The part of a dial that concerns one address: it connects, shakes hands, and tries again. */
#ifndef NT_ATTEMPT_H
#define NT_ATTEMPT_H

#include "notify/dial.h"
#include "notify/handshake_client.h"

/* In the order of a handshake. */
enum nt_phase {
    NT_ATTEMPT_BACKOFF,
    NT_ATTEMPT_CONNECTING,
    NT_ATTEMPT_GREETING,
    NT_ATTEMPT_WELCOME
};

struct nt_attempt {
    int index;  /* of its address; -1 is the Unix socket */
    bool local; /* this try calls a Unix socket */
    int fd;
    enum nt_phase phase;
    unsigned failures;
    int64_t due;        /* when to step even if `fd` is quiet */
    int64_t gone_since; /* since when every try has shown that the agent is not there, or 0 */
    int64_t failed_at;
    int64_t give_up_at; /* once it is connected over TCP */
    unsigned stalls;    /* how many tries were given up so */
    bool greeting_late; /* the greeting did not come at once */
    struct nt_client client;
};

/* HAUL_OK once the agent has welcomed us. A failure ends the whole dial. */
int nt_attempt_step(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now);
/* Closes the call's socket, if it has one, and frees its handshake. */
void nt_attempt_close(const struct nt_dial *dial, struct nt_attempt *attempt);

#endif
