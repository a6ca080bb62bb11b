/* What the link_*.c files share, and what a link needs from its transport: shared memory or TCP. */
#ifndef NT_TRANSPORT_H
#define NT_TRANSPORT_H

#include "notify/link.h"

struct nt_transport {
    /* With the lock: moves queued bytes on, and sets `backlog`. */
    void (*flush)(struct nt_link *link);
    /* Appends to `in` or `in_fds`. True if it did. */
    bool (*fill)(struct nt_link *link);
    /*
     * Makes epoll report the cookie when bytes arrive or room comes free. False if there is work
     * already.
     */
    bool (*arm)(struct nt_link *link);
    /* With the lock: whether the bytes that were sent would survive our closing. */
    bool (*delivered)(struct nt_link *link);
};

extern const struct nt_transport nt_shm_transport;
extern const struct nt_transport nt_tcp_transport;

/* The listener's end makes the memory, and the client's maps it. */
int nt_shm_create(struct nt_link *link, int *fd);
int nt_shm_attach(struct nt_link *link, int fd);
void nt_shm_detach(struct nt_link *link);
void nt_shm_disarm(struct nt_link *link);
/* With the lock: passes the descriptors, or queues copies of them if the socket is full. */
int nt_shm_queue_fds(struct nt_link *link, const int *fds, unsigned count);

/*
 * With the lock: drops the bytes before `position`, which the peer has. False if we never queued
 * that many.
 */
bool nt_tcp_release(struct nt_link *link, uint64_t position);
/* Starts a new TCP connection in place of a broken one. The stream goes on over it. */
void nt_link_reconnect(struct nt_link *link);
/* Dials anew without the Unix socket, and keeps hw_error() as the reason. Returns a status. */
int nt_link_fall_back_to_tcp(struct nt_link *link);
/* One step of nt_link_poll() while connecting. */
bool nt_link_connect(struct nt_link *link);
void nt_link_stop_dial(struct nt_link *link);
/* Sends NT_FRAME_PING, which the peer answers with NT_FRAME_ACK. */
void nt_link_ping(struct nt_link *link);
/* Restarts the count of silence, because the link has made progress. For the owner. */
void nt_link_reset_silence(struct nt_link *link);
/* Sends NT_FRAME_ACK. */
void nt_link_acknowledge(struct nt_link *link);

#endif
