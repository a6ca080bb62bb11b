/*
 * The server's side of one handshake, which the listener runs for each connection that it accepts.
 * No function blocks or keeps a deadline. One thread at a time may use a server.
 */
#ifndef NT_HANDSHAKE_SERVER_H
#define NT_HANDSHAKE_SERVER_H

#include "notify/handshake.h"

/* The Unix socket, the TCP port for links, and the rendezvous port of the option `listen`. */
enum nt_port { NT_PORT_LOCAL, NT_PORT_TCP, NT_PORT_RENDEZVOUS, NT_PORT_COUNT };

/*
 * A connection whose client has proved its secret, and awaits the welcome. Whoever answers it may
 * take `fd` over by storing -1 in it, and may take `seals`.
 */
struct nt_conn_request {
    int fd;
    bool same_host;
    bool same_user;              /* see nt_socket_is_same_user() */
    struct nt_identity identity; /* for NT_OPEN: whose token it has proved */
    struct nt_address from;
    struct nt_hello hello;
    struct nt_seals seals; /* unused only on a Unix socket */
};

/*
 * The owner sets `port` and the request's `fd`, `same_host`, `same_user` and `from`, and zeros the
 * rest.
 */
struct nt_server {
    enum nt_port port;
    bool greeted;
    struct nt_tls *tls;
    struct nt_conn_request request;
    struct nt_handshake_msg msg;
};

/*
 * Reads what has arrived, and answers it. Returns HAUL_PENDING while it needs more, and HAUL_OK
 * when `request` is complete. After any other status the client has had any refusal that it is due,
 * and the caller closes the connection.
 */
int nt_server_step(struct nt_server *server, const struct nt_self *self);
/* Frees what the handshake holds, except the socket. */
void nt_server_end(struct nt_server *server);

/*
 * Sends the welcome, with the descriptor `passed_fd` unless that is -1. A negative
 * `welcome->status` refuses the client. Returns HAUL_OK, or HAUL_EIO if the connection broke.
 */
int nt_conn_request_reply(struct nt_conn_request *request, const struct nt_welcome *welcome,
                          int passed_fd);

#endif
