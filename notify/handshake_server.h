/* The listener's side of one handshake. No call waits, and none keeps a deadline. */
#ifndef NT_HANDSHAKE_SERVER_H
#define NT_HANDSHAKE_SERVER_H

#include "notify/handshake.h"

/* The Unix socket, the TCP port for links, and the rendezvous port of the option `listen`. */
enum nt_port { NT_PORT_LOCAL, NT_PORT_TCP, NT_PORT_RENDEZVOUS, NT_PORT_COUNT };

/* A client that has proved itself. Whoever answers it may take `fd` by storing -1, and `seals`. */
struct nt_conn_request {
    int fd;
    bool same_host;
    bool same_user;              /* see nt_socket_is_same_user() */
    struct nt_identity identity; /* for NT_OPEN: whose token it has proved */
    struct nt_address from;
    struct nt_hello hello;
    struct nt_seals seals; /* unused only on a Unix socket */
};

/* The owner sets `port`, and the request's first three fields and `from`. The rest is zeros. */
struct nt_server {
    enum nt_port port;
    bool greeted;
    struct nt_tls *tls;
    struct nt_conn_request request;
    struct nt_handshake_msg msg;
};

/*
 * Reads what has come, and answers it. Returns HAUL_PENDING while it needs more, and HAUL_OK when
 * the request is complete and awaits its welcome. After any other status the client has been told
 * all that it may learn, and the connection is of no more use.
 */
int nt_server_step(struct nt_server *server, const struct nt_self *self);
/* Frees what the handshake holds, but for the socket. */
void nt_server_end(struct nt_server *server);

/* Sends the welcome, with the descriptor `passed_fd` unless that is -1. */
int nt_conn_request_reply(struct nt_conn_request *request, const struct nt_welcome *welcome,
                          int passed_fd);

#endif
