/*
 * The listener accepts an agent's incoming connections and runs their handshakes. It passes on only
 * clients that have proved their secret, and keeps a bounded number of others waiting. It has no
 * lock: one thread at a time may use it.
 */
#ifndef NT_LISTENER_H
#define NT_LISTENER_H

#include "notify/handshake_server.h"

struct nt_listener;

/*
 * Handles a client that has proved its secret. To accept, it sends the welcome and returns HAUL_OK.
 * A negative status refuses the client, with hw_error() as the reason.
 */
typedef int (*nt_conn_request_fn)(struct nt_conn_request *request, void *arg);

/* The values of the agent's options of these names; "" if unset. */
struct nt_listen_options {
    const char *bind;
    const char *advertise;
    const char *listen;
};

/*
 * Opens the listening sockets, and fills in self's port, addresses and keys. Activity shows in
 * self->epoll_fd as `cookie`. Returns HAUL_OK with the listener in `*out`, or a failure that names
 * the option at fault.
 */
int nt_listener_open(struct nt_self *self, const struct nt_listen_options *options, uint64_t cookie,
                     struct nt_listener **out);
/* Closes the listening sockets and all unfinished handshakes, and frees the listener. */
void nt_listener_close(struct nt_listener *listener);
/* Returns the rendezvous port, which the option `listen` opens, or 0. */
uint16_t nt_listener_port(const struct nt_listener *listener);

/* Accepts and reads what is ready without blocking, and calls `fn` for each finished handshake. */
void nt_listener_poll(struct nt_listener *listener, nt_conn_request_fn fn, void *arg);
/*
 * Drops clients that have not finished their handshake within the option `timeout`, and resumes
 * accepting after a shortage of descriptors. Returns true while it needs more ticks.
 */
bool nt_listener_tick(struct nt_listener *listener, int64_t now);
/* Answers an NT_RENDEZVOUS request with a blob. Returns as nt_conn_request_reply() does. */
int nt_conn_request_send_blob(struct nt_conn_request *request, const void *blob, size_t length);

#endif
