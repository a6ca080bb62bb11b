/*
 * The client's side of one handshake, on a socket that is connected. Links and data connections
 * share it. No call waits, and none keeps a deadline.
 */
#ifndef NT_HANDSHAKE_CLIENT_H
#define NT_HANDSHAKE_CLIENT_H

#include "notify/handshake.h"

/* All zeros before the handshake. */
struct nt_client {
    struct nt_opening opening;
    struct nt_tls *tls;
    uint64_t listener_id; /* from the greeting */
    bool refused;         /* the failure is the listener's answer, and no accident on the way */
    uint8_t tls_finished[128]; /* TLS's last, which leaves with the hello */
    size_t tls_finished_length;
    struct nt_seals seals; /* the owner may take them after the welcome */
    struct nt_handshake_msg msg;
};

/* Sends the opening, with the proof of `secret` that its purpose needs. HAUL_EIO if it broke. */
int nt_client_send_opening(struct nt_client *client, int fd, const struct nt_opening *opening,
                           const void *secret, size_t secret_length);
/*
 * Reads the greeting. Returns HAUL_PENDING until it is here, and HAUL_OK once the agent that was
 * meant has answered and, if the call is sealed, proved the secret. Unless `refused` is set,
 * HAUL_EBLOB means that something else listens there, and HAUL_EIO that a new call may work.
 */
int nt_client_receive_greeting(struct nt_client *client, int fd);
/* Sends the hello. Only now does the listener learn who calls. HAUL_EIO if the connection broke. */
int nt_client_send_hello(struct nt_client *client, int fd, const struct nt_hello *hello);
/*
 * Reads the welcome, and returns as nt_client_receive_greeting() does. The welcome's body is valid
 * until the client is opened again. `passed_fd` may be NULL.
 */
int nt_client_receive_welcome(struct nt_client *client, int fd, struct nt_welcome *welcome,
                              int *passed_fd);
/* Frees what the handshake holds, at any stage. It can then be opened again. */
void nt_client_end(struct nt_client *client);

#endif
