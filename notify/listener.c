/* Accepts connections, and steps their handshakes until each is handed on or dropped. */
#include "notify/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>

#include "notify/ports.h"
#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

/*
 * Past this many unfinished handshakes, the oldest is dropped. A real client finishes within two
 * round trips, and connects again if it was dropped all the same.
 */
#define MAX_PENDING 256
#define BURST 16

/* A connection whose hello has not come yet. */
struct client {
    TAILQ_ENTRY(client) entry;
    int64_t since;
    struct nt_server server;
};

struct nt_listener {
    const struct nt_self *self;
    struct nt_ports ports;
    int epoll_fd; /* each entry's data is a port's index or a struct client */
    bool paused;  /* out of descriptors: the ports are not watched until the next tick */
    TAILQ_HEAD(, client) clients;
    unsigned client_count;
};

static int watch_ports(struct nt_listener *listener)
{
    int status = HAUL_OK;

    for (int i = 0; i < NT_PORT_COUNT && !status; i++)
        if (listener->ports.fds[i] >= 0)
            status =
                nt_socket_watch(listener->epoll_fd, listener->ports.fds[i], (uint64_t)i, false);
    listener->paused = status != HAUL_OK;
    return status;
}

static void pause_ports(struct nt_listener *listener)
{
    for (int i = 0; i < NT_PORT_COUNT; i++)
        nt_socket_unwatch(listener->epoll_fd, listener->ports.fds[i]);
    listener->paused = true;
}

static void drop(struct nt_listener *listener, struct client *client)
{
    TAILQ_REMOVE(&listener->clients, client, entry);
    listener->client_count--;
    nt_socket_close(listener->epoll_fd, &client->server.request.fd);
    nt_server_end(&client->server);
    free(client);
}

/* Drops the clients that came before `time`. */
static void drop_older(struct nt_listener *listener, int64_t time)
{
    struct client *next;

    for (struct client *at = TAILQ_FIRST(&listener->clients); at && at->since < time; at = next) {
        next = TAILQ_NEXT(at, entry);
        drop(listener, at);
    }
}

/* A key or an option that cannot be used should fail here, and not at the first connection. */
static int make_keys(struct nt_self *self)
{
    int status = hw_random(self->ticket_key, sizeof(self->ticket_key));

    if (!status && self->tcp_only && (status = nt_crypto_check()))
        return hw_fail(status, "option notify=tcp: %s", hw_error());
    if (!status && self->key[0] &&
        (status = nt_key_from_passphrase(self->key, self->rendezvous_key)))
        return hw_fail(status, "option key: %s", hw_error());
    return status;
}

int nt_listener_open(struct nt_self *self, const struct nt_listen_options *options, uint64_t cookie,
                     struct nt_listener **out)
{
    struct nt_listener *listener = calloc(1, sizeof(*listener));

    if (!listener)
        return hw_no_memory("a listener");
    listener->self = self;
    TAILQ_INIT(&listener->clients);
    listener->epoll_fd = -1;

    int status = nt_ports_open(&listener->ports, self, options);

    if (!status)
        status = make_keys(self);
    if (!status) {
        listener->epoll_fd = hw_fd_own(epoll_create1(EPOLL_CLOEXEC));
        status = listener->epoll_fd < 0 ? hw_fail(HAUL_ERESOURCE, "epoll_create1: %m")
                                        : watch_ports(listener);
    }
    if (!status)
        status = nt_socket_watch(self->epoll_fd, listener->epoll_fd, cookie, false);
    if (status)
        nt_listener_close(listener);
    else
        *out = listener;
    return status;
}

void nt_listener_close(struct nt_listener *listener)
{
    drop_older(listener, INT64_MAX);
    nt_ports_close(&listener->ports);
    nt_socket_close(listener->self->epoll_fd, &listener->epoll_fd);
    free(listener);
}

uint16_t nt_listener_port(const struct nt_listener *listener)
{
    return listener->ports.rendezvous_port;
}

static void refuse(struct nt_conn_request *request, int status)
{
    struct nt_welcome welcome = {.status = status, .body = hw_error()};

    hw_log(HAUL_LOG_INFO, "refused a connection: %s", hw_error());
    welcome.body_length = strlen(hw_error());
    nt_conn_request_reply(request, &welcome, -1);
}

static void step_client(struct nt_listener *listener, struct client *client, nt_conn_request_fn fn,
                        void *arg)
{
    struct nt_conn_request *request = &client->server.request;
    int status = nt_server_step(&client->server, listener->self);

    if (status == HAUL_PENDING)
        return;
    if (!status) {
        nt_socket_unwatch(listener->epoll_fd, request->fd);
        status = fn(request, arg);
        if (status && request->fd >= 0)
            refuse(request, status);
    }
    drop(listener, client);
}

/* Takes `fd` over. NULL if the client could not be kept. */
static struct client *add_client(struct nt_listener *listener, int port, int fd,
                                 const struct sockaddr *from)
{
    struct client *client = calloc(1, sizeof(*client));
    bool local = port == NT_PORT_LOCAL;

    if (!client || nt_socket_watch(listener->epoll_fd, fd, (uintptr_t)client, false)) {
        hw_fd_close(&fd);
        free(client);
        return NULL;
    }
    client->since = hw_now();
    client->server.port = (enum nt_port)port;
    client->server.request.fd = fd;
    client->server.request.same_host = local;
    client->server.request.same_user = local && nt_socket_is_same_user(fd);
    client->server.request.from = nt_address_of_socket(from);
    TAILQ_INSERT_TAIL(&listener->clients, client, entry);
    listener->client_count++;
    if (!local)
        nt_socket_tune_tcp(fd, listener->self->timeout_ns);
    return client;
}

static void accept_some(struct nt_listener *listener, int port, nt_conn_request_fn fn, void *arg)
{
    for (int i = 0; i < BURST; i++) {
        union nt_sockaddr from = {0};
        socklen_t length = sizeof(from);
        int fd = hw_fd_own(
            accept4(listener->ports.fds[port], &from.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
        bool out_of_fds = fd < 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED;
        struct client *oldest = TAILQ_FIRST(&listener->clients);
        bool full = fd >= 0 && listener->client_count >= MAX_PENDING;

        /* NOLINTBEGIN(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the head */
        if (oldest && (full || (out_of_fds && hw_now() - oldest->since > 100 * HW_MS)))
            drop(listener, oldest);
        else if (out_of_fds)
            pause_ports(listener);
        /* NOLINTEND(clang-analyzer-unix.Malloc) */
        if (fd < 0)
            return;

        struct client *client = add_client(listener, port, fd, &from.any);

        if (client)
            step_client(listener, client, fn, arg);
    }
}

void nt_listener_poll(struct nt_listener *listener, nt_conn_request_fn fn, void *arg)
{
    struct epoll_event events[4 * BURST];
    int count = epoll_wait(listener->epoll_fd, events, HW_COUNT(events), 0);

    /* Step the clients first: accepting may free a client that `events` still points to. */
    for (int i = 0; i < count; i++)
        if (events[i].data.u64 >= NT_PORT_COUNT)
            step_client(listener, hw_pointer(events[i].data.u64), fn, arg);
    for (int i = 0; i < count; i++)
        if (events[i].data.u64 < NT_PORT_COUNT)
            accept_some(listener, (int)events[i].data.u64, fn, arg);
}

bool nt_listener_tick(struct nt_listener *listener, int64_t now)
{
    drop_older(listener, now - listener->self->timeout_ns);
    if (listener->paused)
        watch_ports(listener);
    return listener->paused || listener->client_count;
}

int nt_conn_request_send_blob(struct nt_conn_request *request, const void *blob, size_t length)
{
    return nt_conn_request_reply(request, &(struct nt_welcome){.body = blob, .body_length = length},
                                 -1);
}
