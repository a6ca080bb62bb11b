/*
 * The caller's side of one handshake, on a socket that is connected. Links and data connections
 * share it. No call waits, and none keeps a deadline.
 */
#ifndef NT_CALLER_H
#define NT_CALLER_H

#include "notify/handshake.h"

/* All zeros before the handshake. */
struct nt_caller {
    struct nt_opening opening;
    struct nt_tls *tls;
    uint64_t listener_id; /* from the greeting */
    bool refused;         /* the failure is the listener's answer, and no accident on the way */
    uint8_t flight[128];  /* TLS's last, which leaves with the hello */
    size_t flight_length;
    struct nt_seals seals; /* the owner may take them after the welcome */
    struct nt_letter letter;
};

/* Sends the opening, with the proof of `secret` that its purpose needs. HAUL_EIO if it broke. */
int nt_caller_open(struct nt_caller *caller, int fd, const struct nt_opening *opening,
                   const void *secret, size_t secret_length);
/*
 * Reads the greeting. Returns HAUL_PENDING until it is here, and HAUL_OK once the agent that was
 * meant has answered and, if the call is sealed, proved the secret. Unless `refused` is set,
 * HAUL_EBLOB means that something else listens there, and HAUL_EIO that a new call may work.
 */
int nt_caller_hear_greeting(struct nt_caller *caller, int fd);
/* Sends the hello. Only now does the listener learn who calls. HAUL_EIO if the connection broke. */
int nt_caller_say_hello(struct nt_caller *caller, int fd, const struct nt_hello *hello);
/*
 * Reads the welcome, and returns as nt_caller_hear_greeting() does. The welcome's body is valid
 * until the caller is opened again. `passed_fd` may be NULL.
 */
int nt_caller_hear_welcome(struct nt_caller *caller, int fd, struct nt_welcome *welcome,
                           int *passed_fd);
/* Frees what the handshake holds, at any stage. It can then be opened again. */
void nt_caller_end(struct nt_caller *caller);

#endif
