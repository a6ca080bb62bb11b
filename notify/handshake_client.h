/*
 * The client's side of one handshake, on a connected socket. No function blocks or keeps a
 * deadline. One thread at a time may use a client.
 */
#ifndef NT_HANDSHAKE_CLIENT_H
#define NT_HANDSHAKE_CLIENT_H

#include "notify/handshake.h"

/* Set it to all zeros before the handshake. */
struct nt_client {
    struct nt_opening opening;
    struct nt_tls *tls;
    uint64_t listener_id; /* from the greeting */
    bool refused;         /* the last failure was the server's refusal, not a broken connection */
    uint8_t tls_finished[128]; /* TLS's Finished, which is sent with the hello */
    size_t tls_finished_length;
    struct nt_seals seals; /* the owner may take them after the welcome */
    struct nt_handshake_msg msg;
};

/*
 * Sends the opening, with the proof of `secret` that its purpose needs. Returns HAUL_OK, HAUL_EIO
 * if the connection broke, or a failure to start TLS.
 */
int nt_client_send_opening(struct nt_client *client, int fd, const struct nt_opening *opening,
                           const void *secret, size_t secret_length);
/*
 * Reads the greeting. Returns HAUL_PENDING until it has arrived, and HAUL_OK once the intended
 * agent has answered and, on a sealed connection, proved the secret. If `refused` is set, a failure
 * is the server's own status. Otherwise HAUL_EBLOB means that something else listens there, and
 * HAUL_EIO that a new connection may work.
 */
int nt_client_receive_greeting(struct nt_client *client, int fd);
/*
 * Sends the hello, from which the server first learns who the client is. Returns HAUL_OK, or
 * HAUL_EIO if the connection broke.
 */
int nt_client_send_hello(struct nt_client *client, int fd, const struct nt_hello *hello);
/*
 * Reads the welcome, and stores a descriptor that came with it in `*passed_fd`, which may be NULL.
 * Returns HAUL_PENDING until it has arrived, then HAUL_OK, the server's status with `refused` set,
 * or HAUL_EIO. The welcome's body is valid until the next opening.
 */
int nt_client_receive_welcome(struct nt_client *client, int fd, struct nt_welcome *welcome,
                              int *passed_fd);
/* Frees what the handshake holds, at any stage. The client can then send a new opening. */
void nt_client_end(struct nt_client *client);

#endif
