/* Opens an agent's listening sockets. */
#include "notify/ports.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

#define BACKLOG 4096

static int listen_on(union nt_sockaddr *address, socklen_t length)
{
    int fd = nt_socket(address->any.sa_family);
    int on = 1;
    int off = 0;

    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (address->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    if (bind(fd, &address->any, length) || listen(fd, BACKLOG) ||
        getsockname(fd, &address->any, &length))
        hw_fd_close(&fd);
    return fd;
}

/* Listens on the first of the option's addresses that works, and stores it with its port. */
static int listen_tcp(const char *option, const struct nt_addresses *choices, int *fd,
                      struct nt_address *bound)
{
    char text[NT_ADDRESS_TEXT];
    union nt_sockaddr socket;

    for (unsigned i = 0; i < choices->count; i++) {
        *bound = choices->items[i];
        *fd = listen_on(&socket, nt_address_to_socket(bound, &socket));
        if (*fd < 0 && hw_is_forbidden(errno) && nt_address_is_wildcard(bound)) {
            bound->ip.s6_addr16[5] = 0xffff; /* no IPv6 here: 0.0.0.0 */
            *fd = listen_on(&socket, nt_address_to_socket(bound, &socket));
        }
        if (*fd >= 0) {
            *bound = nt_address_of_socket(&socket.any);
            return HAUL_OK;
        }
        if (errno == EADDRINUSE)
            break;
    }

    int error = errno;

    nt_address_text(bound, text);
    errno = error;
    hw_set_error("option %s: cannot listen on %s: %m%s", option, text,
                 error == EADDRINUSE && !strcmp(option, "bind")
                     ? "; agents that share the option can name a range, such as :7000-7099"
                     : "");
    errno = error;
    return HAUL_ERESOURCE;
}

/* Reads the option `bind`. `*last` is the end of a range of ports such as 7000-7099, else 0. */
static int read_bind(const char *text, struct nt_addresses *choices, unsigned *last)
{
    const char *colon = strrchr(text, ':');
    const char *dash = colon ? strchr(colon, '-') : NULL;
    char first[NI_MAXHOST];
    char *end;

    *last = 0;
    if (!dash || dash == colon + 1 || colon[1] == '/')
        return nt_resolve_option("bind", text, 0, choices);
    snprintf(first, sizeof(first), "%.*s", (int)(dash - text), text);

    int status = nt_resolve_option("bind", first, 0, choices);
    long port = strtol(dash + 1, &end, 10);

    if (status)
        return status;
    if (*end || !choices->items[0].port || port < choices->items[0].port || port > UINT16_MAX)
        return hw_fail(HAUL_EINVAL,
                       "option bind: the ports in \"%s\" are not a range such as 7000-7099", text);
    *last = (unsigned)port;
    return HAUL_OK;
}

/* Listens on the first free port of a range. The ranks of one server can so share one value. */
static int listen_in_range(struct nt_addresses *choices, unsigned last, int *fd,
                           struct nt_address *bound)
{
    unsigned first = choices->items[0].port;

    for (unsigned port = first; port <= last; port++) {
        for (unsigned i = 0; i < choices->count; i++)
            choices->items[i].port = (uint16_t)port;

        int status = listen_tcp("bind", choices, fd, bound);

        if (!status || errno != EADDRINUSE)
            return status;
    }
    return hw_fail(HAUL_ERESOURCE, "option bind: every port from %u to %u is in use", first, last);
}

static int open_rendezvous(struct nt_ports *ports, const struct nt_self *self, const char *text)
{
    struct nt_addresses choices = {0};
    struct nt_address bound = {0};
    int status = nt_resolve_option("listen", text, -1, &choices);

    if (status)
        return status;
    for (unsigned i = 0; i < choices.count; i++)
        if (!self->key[0] && !nt_address_is_loopback(&choices.items[i]))
            return hw_fail(HAUL_EINVAL,
                           "option listen=\"%s\" is beyond loopback, so it needs the option key: "
                           "set HAULWAY_KEY to the same secret at both ends",
                           text);
    status = listen_tcp("listen", &choices, &ports->fds[NT_PORT_RENDEZVOUS], &bound);
    ports->rendezvous_port = bound.port;
    return status;
}

/* In a sandbox that forbids Unix sockets, peers on this host come over TCP. */
static int open_local(struct nt_ports *ports, struct nt_self *self)
{
    bool for_rendezvous = self->has_rendezvous && !self->key[0];
    union nt_sockaddr socket;

    self->contact.netns_id = NT_NETNS_NONE;
    if (self->tcp_only && !for_rendezvous)
        return HAUL_OK;
    ports->fds[NT_PORT_LOCAL] = listen_on(&socket, nt_local_socket(self->contact.id, &socket));
    if (ports->fds[NT_PORT_LOCAL] >= 0) {
        self->contact.netns_id = self->tcp_only ? NT_NETNS_NONE : nt_netns_id();
        return HAUL_OK;
    }
    if (for_rendezvous)
        return hw_fail(
            HAUL_ERESOURCE,
            "cannot listen on a Unix socket (with the option key, listen needs none): %m");
    if (!hw_is_forbidden(errno) || ports->fds[NT_PORT_TCP] < 0)
        return hw_fail(HAUL_ERESOURCE, "cannot listen on a Unix socket: %m");
    hw_log(HAUL_LOG_WARN, "cannot listen on a Unix socket, so peers on this host use TCP: %m");
    return HAUL_OK;
}

/* In a sandbox that forbids TCP, an agent that asked for no certain port still serves its host. */
static int open_tcp(struct nt_ports *ports, struct nt_self *self, const char *advertise,
                    struct nt_addresses *choices, unsigned last)
{
    struct nt_address bound = {0};
    int status = last ? listen_in_range(choices, last, &ports->fds[NT_PORT_TCP], &bound)
                      : listen_tcp("bind", choices, &ports->fds[NT_PORT_TCP], &bound);

    if (status && hw_is_forbidden(errno) && !bound.port && !self->tcp_only) {
        hw_log(HAUL_LOG_WARN, "only peers on this host can reach this agent: %s", hw_error());
        return HAUL_OK;
    }
    self->port = bound.port;
    return status ? status : nt_advert_start(self->advert, advertise, &bound);
}

int nt_ports_open(struct nt_ports *ports, struct nt_self *self,
                  const struct nt_listen_options *options)
{
    struct nt_addresses choices = {0};
    unsigned last;

    *ports = (struct nt_ports){.fds = {-1, -1, -1}};
    self->has_rendezvous = options->listen[0];

    int status = read_bind(options->bind, &choices, &last);

    if (!status && self->has_rendezvous)
        status = open_rendezvous(ports, self, options->listen);
    if (!status)
        status = open_tcp(ports, self, options->advertise, &choices, last);
    return status ? status : open_local(ports, self);
}

void nt_ports_close(struct nt_ports *ports)
{
    for (int i = 0; i < NT_PORT_COUNT; i++)
        hw_fd_close(&ports->fds[i]);
}
