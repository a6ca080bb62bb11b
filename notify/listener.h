/*
 * Takes an agent's calls. It passes on only callers that have proved themselves,
 * and keeps a bounded number of others waiting. One thread at a time may use it.
 */
#ifndef NT_LISTENER_H
#define NT_LISTENER_H

#include "notify/callee.h"

struct nt_listener;

/* Takes a proven caller. A negative status refuses it, with hw_error() as the reason. */
typedef int (*nt_arrival_fn)(struct nt_arrival *arrival, void *arg);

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

/* Accepts and reads what is ready, and calls `fn` for each caller that has proved itself. */
void nt_listener_poll(struct nt_listener *listener, nt_arrival_fn fn, void *arg);
/* Drops callers that stay silent. True while it needs more ticks. */
bool nt_listener_tick(struct nt_listener *listener, int64_t now);
/* Answers a caller whose purpose is NT_MEET with this agent's blob. */
int nt_arrival_answer(struct nt_arrival *arrival, const void *blob, size_t length);

#endif
