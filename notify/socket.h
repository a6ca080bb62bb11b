/* Non-blocking sockets that raise no SIGPIPE and can pass descriptors. */
#ifndef NT_SOCKET_H
#define NT_SOCKET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define NT_MAX_FDS 250

/* Opens a socket, and returns as socket() does. Close it with nt_socket_close(). */
int nt_socket(int family);
/* Sends bytes and descriptors, and returns as sendmsg() does. */
ssize_t nt_socket_send(int fd, const void *data, size_t length, const int *fds, unsigned fd_count);
/* Receives bytes and descriptors, and returns as recvmsg() does. `*fd_count` is the room in `fds`
 * going in. Descriptors beyond it are closed. */
ssize_t nt_socket_receive(int fd, void *data, size_t length, int *fds, unsigned *fd_count);

/* For a socket that has begun to connect: 0 once it has, EINPROGRESS, or the errno of its failure.
 */
int nt_socket_connect_result(int fd);
/* Whether the result of a send or a receive means only "not now". */
bool nt_socket_would_block(ssize_t result);
void nt_socket_tune_tcp(int fd, int64_t timeout_ns);
/* For the end that dials again after a break: it learns of one within a second or two, if idle. */
void nt_socket_tune_client(int fd);
/* Whether the other kernel has left what we sent unanswered for so long that the path seems cut. */
bool nt_socket_is_stuck(int fd);
/* Returns true if the kernel has resent a packet after a timeout, and still has no acknowledgement.
 */
bool nt_socket_is_retransmitting(int fd);
/* Whether the other end of a Unix socket surely has our effective user id. */
bool nt_socket_is_same_user(int fd);
/* Adds `fd` to `epoll_fd` or changes its entry. An `epoll_fd` of -1 is ignored, here and below. */
int nt_socket_watch(int epoll_fd, int fd, uint64_t cookie, bool for_writing);
void nt_socket_unwatch(int epoll_fd, int fd);
void nt_socket_close(int epoll_fd, int *fd);
/* Closes it with a reset, and drops what it has not delivered. */
void nt_socket_reset(int epoll_fd, int *fd);

#endif
