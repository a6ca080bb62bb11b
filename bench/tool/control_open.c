/* Opens the control connection: by listening, by connecting, or as a pair on loopback. */
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/tool/control.h"
#include "tools/common/tool.h"

#define CONNECT_SECONDS 30

static struct addrinfo *resolve(const char *address)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : "";
    int bracket = address[0] == '[';
    struct addrinfo *found;
    char host[256];

    if (!*port || colon == address || (bracket && colon[-1] != ']') ||
        (!bracket && strchr(address, ':') != colon) || port[strspn(port, "0123456789")] ||
        strtoul(port, NULL, 10) > 65535)
        refuse("'%s' is not HOST:PORT, such as 127.0.0.1:7000 or [::1]:7000", address);
    snprintf(host, sizeof(host), "%.*s", (int)(colon - address) - 2 * bracket, address + bracket);
    int status = getaddrinfo(host, port, &hints, &found);

    if (status)
        die("cannot resolve %s: %s", host, gai_strerror(status));
    return found;
}

static void set(int fd, int level, int name, int value)
{
    if (setsockopt(fd, level, name, &value, sizeof(value)))
        die("cannot set a socket option: %s", strerror(errno));
}

/* Sets keep-alive, so that a machine that vanishes is noticed within a minute. */
static int tune(int fd)
{
    set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set(fd, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set(fd, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    return fd;
}

/* Stores the socket's own host, and returns its port. */
static unsigned name_of(int fd, char host[CONTROL_HOST_SIZE])
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof(address);
    char bare[CONTROL_HOST_SIZE - 2], port[8];

    if (getsockname(fd, (struct sockaddr *)&address, &length) ||
        getnameinfo((struct sockaddr *)&address, length, bare, sizeof(bare), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV))
        die("cannot name a socket: %s", strerror(errno));
    if (strncmp(bare, "::ffff:", 7) == 0 && strchr(bare, '.'))
        snprintf(host, CONTROL_HOST_SIZE, "%s", bare + 7);
    else
        snprintf(host, CONTROL_HOST_SIZE, strchr(bare, ':') ? "[%s]" : "%s", bare);
    return strtoul(port, NULL, 10);
}

bool control_host(int control, char host[CONTROL_HOST_SIZE])
{
    name_of(control, host);
    return strncmp(host, "127.", 4) == 0 || strcmp(host, "[::1]") == 0;
}

/* Stores in `bound` the address with the port that it got. */
static int listen_on(const char *address, char *bound, size_t size)
{
    struct addrinfo *found = resolve(address);
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char host[CONTROL_HOST_SIZE];

    if (fd >= 0)
        set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (fd < 0 || bind(fd, found->ai_addr, found->ai_addrlen) || listen(fd, 1))
        die("cannot listen on %s: %s", address, strerror(errno));
    freeaddrinfo(found);
    unsigned port = name_of(fd, host);

    snprintf(bound, size, "%s:%u", host, port);
    return fd;
}

static int accept_one(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd < 0)
        die("cannot accept a connection: %s", strerror(errno));
    return tune(fd);
}

int control_accept(const char *address, const char *key)
{
    char bound[CONTROL_HOST_SIZE + 8], host[CONTROL_HOST_SIZE];
    int listener = listen_on(address, bound, sizeof(bound));

    if (!key && !control_host(listener, host))
        fputs("warning: without the option key, whoever connects first is served\n", stderr);
    fprintf(stderr, "listening on %s\n", bound);
    for (;;) {
        int fd = accept_one(listener);

        if (!key || control_caller_has_a_key(fd)) {
            close(listener);
            if (!key || control_check_key(fd, bound))
                return fd;
            listener = listen_on(bound, bound, sizeof(bound));
        }
        close(fd);
        fputs("refused a caller that lacks this end's option key\n", stderr);
    }
}

/* A connected socket, or minus the error. */
static int try_connect(const struct addrinfo *to)
{
    int fd = socket(to->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    set(fd, IPPROTO_TCP, TCP_SYNCNT, 3);
    if (connect(fd, to->ai_addr, to->ai_addrlen) == 0)
        return tune(fd);
    int error = errno;

    close(fd);
    return -error;
}

int control_connect(const char *address, const char *key)
{
    struct addrinfo *found = resolve(address);
    const struct addrinfo *to = found;
    double deadline = now() + CONNECT_SECONDS;
    int fd;

    while ((fd = try_connect(to)) < 0) {
        if (now() > deadline)
            die("cannot connect to %s in %d s: %s", address, CONNECT_SECONDS, strerror(-fd));
        to = to->ai_next ? to->ai_next : found;
        usleep(20000);
    }
    freeaddrinfo(found);
    if (key)
        control_prove_key(fd, address);
    return fd;
}

void control_pair(int sockets[2])
{
    char bound[CONTROL_HOST_SIZE + 8], host[CONTROL_HOST_SIZE];
    int listener = listen_on("127.0.0.1:0", bound, sizeof(bound));
    struct sockaddr_in caller = {0};
    socklen_t length = sizeof(caller);

    sockets[0] = control_connect(bound, NULL);
    sockets[1] = accept_one(listener);
    close(listener);
    if (getpeername(sockets[1], (struct sockaddr *)&caller, &length) ||
        ntohs(caller.sin_port) != name_of(sockets[0], host))
        die("another program connected to %s", bound);
}
