/*
 * An attempt is the part of a dial that concerns one address: it connects, runs the handshake, and
 * tries again after a back-off. Only dial.c uses it, on the thread that owns the dial.
 */
#ifndef NT_ATTEMPT_H
#define NT_ATTEMPT_H

#include "notify/dial.h"
#include "notify/handshake_client.h"

/* What an attempt is waiting for, in the order of a handshake. */
enum nt_phase {
    NT_ATTEMPT_BACKOFF,
    NT_ATTEMPT_CONNECTING,
    NT_ATTEMPT_GREETING,
    NT_ATTEMPT_WELCOME
};

struct nt_attempt {
    int index;  /* of its address; -1 is the Unix socket */
    bool local; /* this try connects to a Unix socket */
    int fd;
    enum nt_phase phase;
    unsigned failures;  /* tries that have failed so far */
    int64_t due;        /* when to step even if `fd` is quiet */
    int64_t gone_since; /* since when every try has shown that the agent is not there, or 0 */
    int64_t failed_at;  /* when the last try failed */
    int64_t give_up_at; /* when this try ends if the awaited message has not come; TCP only */
    unsigned stalls;    /* how many tries ended at `give_up_at` */
    bool greeting_late; /* the greeting did not come at once */
    struct nt_client client;
};

/*
 * Advances the attempt without blocking, and sets `attempt->due`. Returns HAUL_OK once the agent
 * has accepted us, and HAUL_PENDING while it connects or waits to try again. Any other status ends
 * the whole dial.
 */
int nt_attempt_step(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now);
/* Closes the attempt's socket, if it has one, and frees its handshake. It can then start again. */
void nt_attempt_close(const struct nt_dial *dial, struct nt_attempt *attempt);

#endif
