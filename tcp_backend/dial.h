/*
 * One attempt at a data connection: the client's side of the link's handshake, with the purpose
 * NT_DATA. It never waits, and keeps no deadline.
 */
#ifndef TCP_DIAL_H
#define TCP_DIAL_H

#include "notify/handshake_client.h"
#include "plugin/engine/engine.h"
#include "tcp_backend/rails.h"

enum tcp_dial_phase { TCP_DIAL_CONNECTING, TCP_DIAL_GREETING, TCP_DIAL_GREETED, TCP_DIAL_WELCOME };

struct tcp_dial {
    struct hw_conn *conn;
    struct tcp_rail *rail; /* or NULL */
    struct nt_address to;
    const struct nt_ticket *ticket;
    int fd; /* after HAUL_OK the caller takes it by storing -1, and may take the seals */
    enum tcp_dial_phase phase;
    struct nt_client client;
};

/* The caller has set the first four fields. Whatever this returns, hw_tcp_dial_stop() follows. */
int hw_tcp_dial_start(struct tcp_dial *dial);
/*
 * HAUL_PENDING until the target has welcomed the connection, which is no longer watched then. It
 * halts at TCP_DIAL_GREETED, where the target has proved itself and not yet learnt who calls.
 */
int hw_tcp_dial_step(struct tcp_dial *dial);
/* Goes on from there. On this hello the target drops the stream's older socket. */
int hw_tcp_dial_hello(struct tcp_dial *dial, uint64_t tag);
/* Closes the socket, unless it was taken, and frees the handshake. */
void hw_tcp_dial_stop(struct tcp_dial *dial);

#endif
