/* Thin wrappers around the socket and epoll calls. */
#include "notify/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

#define STUCK_MS 400
/* The kernel gives this id for "nobody", and for every user that our namespace has no id for. */
#define OVERFLOW_UID 65534

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(NT_MAX_FDS * sizeof(int))];
};

int nt_socket(int family)
{
    return hw_fd_own(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

ssize_t nt_socket_send(int fd, const void *data, size_t length, const int *fds, unsigned fd_count)
{
    if (!fd_count)
        return send(fd, data, length, MSG_NOSIGNAL);

    union control control = {{CMSG_LEN(fd_count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec part = {(void *)data, length};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(fd_count * sizeof(int))};

    memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

ssize_t nt_socket_receive(int fd, void *data, size_t length, int *fds, unsigned *fd_count)
{
    union control control;
    struct iovec part = {data, length};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t got = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    unsigned room = *fd_count;

    *fd_count = 0;
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return got;
    for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
        int passed;

        memcpy(&passed, CMSG_DATA(header) + i * sizeof(int), sizeof(int));
        if (*fd_count < room)
            fds[(*fd_count)++] = passed;
        else
            hw_fd_close(&passed);
    }
    return got;
}

int nt_socket_connect_result(int fd)
{
    struct sockaddr_storage peer;
    int error = 0;

    if (!getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}))
        return 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    return error ? error : EINPROGRESS;
}

bool nt_socket_would_block(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

static void tune(int fd, int seconds, int probes)
{
    int on = 1;

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(seconds));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof(seconds));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof(probes));
}

/* The kernel's keep-alive finds a host that vanished while the link was idle, at no cost to us. */
void nt_socket_tune_tcp(int fd, int64_t timeout_ns)
{
    tune(fd, (int)hw_min((uint64_t)(timeout_ns / HW_SECOND) + 1, 3600), 3);
}

/*
 * The server may be unable to reach us, so our own kernel must find a connection that only the far
 * end has lost. The probes also keep a firewall from forgetting the connection, and wake no thread.
 */
void nt_socket_tune_client(int fd)
{
    tune(fd, 1, 1);
}

bool nt_socket_is_stuck(int fd)
{
    struct tcp_info info;
    socklen_t length = sizeof(info);

    /* With no route, as when our own address has gone, the kernel counts probes and no resends. */
    return !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) &&
           (info.tcpi_retransmits || info.tcpi_probes > 1) &&
           info.tcpi_last_ack_recv > STUCK_MS + 4 * info.tcpi_rtt / 1000;
}

bool nt_socket_is_retransmitting(int fd)
{
    struct tcp_info info;

    return !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) &&
           info.tcpi_retransmits;
}

int64_t nt_socket_quiet_ns(int fd)
{
    struct tcp_info info = {0};

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return (int64_t)info.tcpi_last_data_recv * HW_MS;
}

static bool all_users_have_ids(void)
{
    FILE *map = fopen("/proc/self/uid_map", "re");
    char line[64];
    bool all = map && fgets(line, sizeof(line), map) && strstr(line, " 4294967295");

    if (map)
        fclose(map);
    return all;
}

bool nt_socket_is_same_user(int fd)
{
    struct ucred peer;

    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) &&
           peer.uid == geteuid() && (peer.uid != OVERFLOW_UID || all_users_have_ids());
}

int nt_socket_watch(int epoll_fd, int fd, uint64_t cookie, bool for_writing)
{
    struct epoll_event event = {.events = EPOLLIN | (for_writing ? EPOLLOUT : 0),
                                .data.u64 = cookie};

    if (epoll_fd < 0 || !epoll_ctl(epoll_fd, EPOLL_CTL_MOD, fd, &event) ||
        !epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event))
        return HAUL_OK;
    return hw_fail(HAUL_ERESOURCE, "cannot watch a descriptor: %m");
}

void nt_socket_unwatch(int epoll_fd, int fd)
{
    int saved = errno;

    if (fd >= 0 && epoll_fd >= 0)
        epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    errno = saved;
}

void nt_socket_close(int epoll_fd, int *fd)
{
    nt_socket_unwatch(epoll_fd, *fd);
    hw_fd_close(fd);
}

void nt_socket_reset(int epoll_fd, int *fd)
{
    if (*fd >= 0)
        setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    nt_socket_close(epoll_fd, fd);
}
