/*
 * Takes an agent's calls. It passes on only clients that have proved themselves,
 * and keeps a bounded number of others waiting. One thread at a time may use it.
 */
#ifndef NT_LISTENER_H
#define NT_LISTENER_H

#include "notify/handshake_server.h"

struct nt_listener;

/* Takes a proven client. A negative status refuses it, with hw_error() as the reason. */
typedef int (*nt_conn_request_fn)(struct nt_conn_request *request, void *arg);

/* The values of the agent's options of these names; "" if unset. */
struct nt_listen_options {
    const char *bind;
    const char *advertise;
    const char *listen;
};

/* Fills in self's port, advert and keys. Activity shows in self->epoll_fd as `cookie`. */
int nt_listener_open(struct nt_self *self, const struct nt_listen_options *options, uint64_t cookie,
                     struct nt_listener **out);
void nt_listener_close(struct nt_listener *listener);
/* The port of the option `listen`, or 0. */
uint16_t nt_listener_port(const struct nt_listener *listener);

/* Accepts and reads what is ready, and calls `fn` for each client that has proved itself. */
void nt_listener_poll(struct nt_listener *listener, nt_conn_request_fn fn, void *arg);
/* Drops clients that stay silent. True while it needs more ticks. */
bool nt_listener_tick(struct nt_listener *listener, int64_t now);
/* Answers a client whose purpose is NT_RENDEZVOUS with this agent's blob. */
int nt_conn_request_send_blob(struct nt_conn_request *request, const void *blob, size_t length);

#endif
