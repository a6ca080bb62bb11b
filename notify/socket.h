/*
 * Non-blocking sockets that raise no SIGPIPE and can pass descriptors. Nothing here needs a lock.
 * Where a function takes an `epoll_fd`, -1 stands for none.
 */
#ifndef NT_SOCKET_H
#define NT_SOCKET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define NT_MAX_FDS 250

/*
 * Returns a new stream socket that a forked child does not inherit, or -1 with errno set. Close it
 * with nt_socket_close() or hw_fd_close().
 */
int nt_socket(int family);
/* Sends bytes, and on a Unix socket `fd_count` descriptors with them. Returns as send() does. */
ssize_t nt_socket_send(int fd, const void *data, size_t length, const int *fds, unsigned fd_count);
/*
 * Receives bytes, and any descriptors that come with them. `*fd_count` is the room in `fds` going
 * in, and the number stored coming out; descriptors beyond the room are closed. Returns as recv()
 * does.
 */
ssize_t nt_socket_receive(int fd, void *data, size_t length, int *fds, unsigned *fd_count);

/*
 * Returns 0 once a non-blocking connect() has succeeded, EINPROGRESS, or the errno of its failure.
 */
int nt_socket_connect_result(int fd);
/* Returns true if the result of a send or a receive, with errno, means only "try again later". */
bool nt_socket_would_block(ssize_t result);
/* Sets TCP_NODELAY, and a keep-alive that starts after `timeout_ns` of idleness. */
void nt_socket_tune_tcp(int fd, int64_t timeout_ns);
/*
 * Sets TCP_NODELAY, and a keep-alive with which the end that redials finds a break on an idle link
 * within two seconds.
 */
void nt_socket_tune_client(int fd);
/*
 * Returns true if the peer's kernel has acknowledged nothing for so long that the path seems cut.
 */
bool nt_socket_is_stuck(int fd);
/* Returns true if the kernel has resent a packet after a timeout, and still has no acknowledgement.
 */
bool nt_socket_is_retransmitting(int fd);
/* Returns the nanoseconds since the kernel last received data, read or not; 0 if it cannot tell. */
int64_t nt_socket_quiet_ns(int fd);
/* Returns true if the other end of a Unix socket is certain to have our effective user id. */
bool nt_socket_is_same_user(int fd);
/*
 * Makes `epoll_fd` report `cookie` while `fd` is readable, and with `for_writing` also while it is
 * writable. A later call replaces the entry. Returns HAUL_OK or HAUL_ERESOURCE.
 */
int nt_socket_watch(int epoll_fd, int fd, uint64_t cookie, bool for_writing);
/* Removes `fd` from `epoll_fd`, and preserves errno. An `fd` of -1 is ignored. */
void nt_socket_unwatch(int epoll_fd, int fd);
/* Removes `*fd` from `epoll_fd`, closes it, and stores -1. A `*fd` of -1 is ignored. */
void nt_socket_close(int epoll_fd, int *fd);
/* Acts as nt_socket_close(), but sends a TCP reset and discards the bytes that are still unsent. */
void nt_socket_reset(int epoll_fd, int *fd);

#endif
