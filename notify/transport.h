/*
 * What the link_*.c files share, and what a link needs from its transport: shared memory or TCP.
 * Unless a comment says otherwise, a function is for the link's owner, which must not hold
 * `link->lock`.
 */
#ifndef NT_TRANSPORT_H
#define NT_TRANSPORT_H

#include "notify/link.h"

struct nt_transport {
    /*
     * Sends what it can of the queued bytes, and updates `backlog`. The caller holds `link->lock`.
     */
    void (*flush)(struct nt_link *link);
    /* Appends what has arrived to `in` or `in_fds`. Returns true if anything had. */
    bool (*fill)(struct nt_link *link);
    /*
     * Makes epoll report the cookie when bytes arrive, or when there is room for a backlog. Returns
     * false if there is work already.
     */
    bool (*arm)(struct nt_link *link);
    /*
     * Returns true if the bytes that were sent would still reach the peer if we closed now. The
     * caller holds `link->lock`.
     */
    bool (*delivered)(struct nt_link *link);
};

extern const struct nt_transport nt_shm_transport;
extern const struct nt_transport nt_tcp_transport;

/*
 * Server: creates and maps the link's shared memory, and stores a descriptor for the client in
 * `*fd`. Returns HAUL_OK, HAUL_ERESOURCE for a shortage, or HAUL_ENOPATH if a sandbox or a limit
 * rules shared memory out.
 */
int nt_shm_create(struct nt_link *link, int *fd);
/* Client: maps the shared memory that the server passed. Returns as nt_shm_create() does. */
int nt_shm_attach(struct nt_link *link, int fd);
/* Unmaps the shared memory, and closes the queued descriptors. The caller holds `link->lock`. */
void nt_shm_detach(struct nt_link *link);
/* Tells the peer that we are awake, so that it need not wake us through the socket. */
void nt_shm_disarm(struct nt_link *link);
/*
 * Passes descriptors to the peer, or queues copies of them if the socket is full. The caller holds
 * `link->lock`. Returns HAUL_OK or HAUL_ERESOURCE.
 */
int nt_shm_queue_fds(struct nt_link *link, const int *fds, unsigned count);

/*
 * Drops the sent bytes before `position`, which the peer has acknowledged. The caller holds
 * `link->lock`. Returns false if we never queued that many.
 */
bool nt_tcp_release(struct nt_link *link, uint64_t position);
/*
 * Removes the `peeked` bytes from the socket, which would otherwise stay readable, and be reset
 * when it is closed. Returns false if some are left, since the connection has broken.
 */
bool nt_tcp_drop_peeked(struct nt_link *link);
/* Resets the TCP connection, and starts to get a new one, on which the stream will resume. */
void nt_link_reconnect(struct nt_link *link);
/*
 * Dials again without the Unix socket, and keeps hw_error() in `shm_error` as the reason. Returns
 * HAUL_OK or HAUL_ERESOURCE.
 */
int nt_link_fall_back_to_tcp(struct nt_link *link);
/*
 * Steps the dial of a connecting link, and brings it up or fails it. Returns true if it did work.
 */
bool nt_link_connect(struct nt_link *link);
/* Stops and frees the link's dial, if it has one. */
void nt_link_stop_dial(struct nt_link *link);
/* Sends NT_FRAME_PING, which the peer answers with NT_FRAME_ACK. */
void nt_link_ping(struct nt_link *link);
/* Restarts the count of silence, because the link has made progress. */
void nt_link_reset_silence(struct nt_link *link);
/* Sends NT_FRAME_ACK, which tells the peer how many bytes we have received. */
void nt_link_acknowledge(struct nt_link *link);

#endif
