/* Opens TCP sockets on loopback. */
#include "test/faults/rig/port.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "test/support/support.h"

static struct sockaddr_in loopback(unsigned port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
}

static int new_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int on = 1;

    CHECK_THAT(fd >= 0, "socket: %m");
    CHECK(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
    CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
    return fd;
}

static int bound_socket(unsigned port)
{
    struct sockaddr_in address = loopback(port);
    int fd = new_socket();

    CHECK_THAT(!bind(fd, (struct sockaddr *)&address, sizeof(address)), "bind: %m");
    return fd;
}

static void close_fd(void *fd)
{
    close((int)(intptr_t)fd);
}

unsigned port_reserve(void)
{
    struct sockaddr_in address = {0};
    socklen_t length = sizeof(address);
    int fd = bound_socket(0);

    t_defer(close_fd, (void *)(intptr_t)fd);
    CHECK(!getsockname(fd, (struct sockaddr *)&address, &length));
    return ntohs(address.sin_port);
}

int port_listen(unsigned port)
{
    int fd = bound_socket(port);

    CHECK_THAT(!listen(fd, 16), "listen: %m");
    return fd;
}

static int connect_or_close(int fd, unsigned port)
{
    struct sockaddr_in address = loopback(port);

    if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
        return fd;
    close(fd);
    return -1;
}

int port_connect(unsigned port)
{
    return connect_or_close(new_socket(), port);
}

int port_connect_from(unsigned source, unsigned port)
{
    struct sockaddr_in own = {AF_INET, htons((uint16_t)source), {htonl(INADDR_LOOPBACK + 1)}};
    int fd = new_socket();

    if (!bind(fd, (struct sockaddr *)&own, sizeof(own)))
        return connect_or_close(fd, port);
    close(fd);
    return -1;
}
