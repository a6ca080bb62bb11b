/* The part of a dial that concerns one address: it connects, shakes hands, and tries again. */
#ifndef NT_CALL_H
#define NT_CALL_H

#include "notify/caller.h"
#include "notify/dial.h"

/* In the order of a handshake. */
enum nt_phase { NT_CALL_RESTING, NT_CALL_CONNECTING, NT_CALL_GREETING, NT_CALL_WELCOME };

struct nt_call {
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
    bool kept_waiting;  /* the greeting did not come at once */
    struct nt_caller caller;
};

/* HAUL_OK once the agent has welcomed us. A failure ends the whole dial. */
int nt_call_step(struct nt_dial *dial, struct nt_call *call, int64_t now);
/* Closes the call's socket, if it has one, and frees its handshake. */
void nt_call_hang_up(const struct nt_dial *dial, struct nt_call *call);

#endif
