/* The listener's side of one handshake. No call waits, and none keeps a deadline. */
#ifndef NT_CALLEE_H
#define NT_CALLEE_H

#include "notify/handshake.h"

/* The Unix socket, the TCP port for links, and the rendezvous port of the option `listen`. */
enum nt_port { NT_PORT_LOCAL, NT_PORT_TCP, NT_PORT_MEET, NT_PORT_COUNT };

/* A caller that has proved itself. Whoever answers it may take `fd` by storing -1, and `seals`. */
struct nt_arrival {
    int fd;
    bool same_host;
    bool same_user;              /* see nt_socket_is_same_user() */
    struct nt_identity identity; /* for NT_OPEN: whose token it has proved */
    struct nt_address from;
    struct nt_hello hello;
    struct nt_seals seals; /* unused only on a Unix socket */
};

/* The owner sets `port`, and the arrival's first three fields and `from`. The rest is zeros. */
struct nt_callee {
    enum nt_port port;
    bool greeted;
    struct nt_tls *tls;
    struct nt_arrival arrival;
    struct nt_letter letter;
};

/*
 * Reads what has come, and answers it. Returns HAUL_PENDING while it needs more, and HAUL_OK when
 * the arrival is complete and awaits its welcome. After any other status the caller has been told
 * all that it may learn, and the connection is of no more use.
 */
int nt_callee_step(struct nt_callee *callee, const struct nt_self *self);
/* Frees what the handshake holds, but for the socket. */
void nt_callee_end(struct nt_callee *callee);

/* Sends the welcome, with the descriptor `passed_fd` unless that is -1. */
int nt_arrival_welcome(struct nt_arrival *arrival, const struct nt_welcome *welcome, int passed_fd);

#endif
