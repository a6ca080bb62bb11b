/* Accepts callers, greets them, and checks their token or their proof of the option `key`. */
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
 * Past this many unproven callers the oldest is dropped. A real one answers within a round trip,
 * and calls again if it was dropped all the same.
 */
#define MAX_CALLERS 256
#define BURST 16

/* A connection that has been greeted, and whose hello has not come yet. */
struct caller {
    TAILQ_ENTRY(caller) entry;
    int port;
    int64_t since;
    uint8_t challenge[NT_CHALLENGE_SIZE];
    struct nt_arrival arrival;
    struct nt_letter letter;
};

struct nt_listener {
    const struct nt_self *self;
    struct nt_ports ports;
    int epoll_fd; /* each entry's data is a port's index or a struct caller */
    bool paused;  /* out of descriptors: the ports are not watched until the next tick */
    TAILQ_HEAD(, caller) callers;
    unsigned caller_count;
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

static void drop(struct nt_listener *listener, struct caller *caller)
{
    TAILQ_REMOVE(&listener->callers, caller, entry);
    listener->caller_count--;
    nt_socket_close(listener->epoll_fd, &caller->arrival.fd);
    free(caller);
}

/* Drops the callers that came before `time`. */
static void drop_older(struct nt_listener *listener, int64_t time)
{
    struct caller *next;

    for (struct caller *at = TAILQ_FIRST(&listener->callers); at && at->since < time; at = next) {
        next = TAILQ_NEXT(at, entry);
        drop(listener, at);
    }
}

int nt_listener_open(struct nt_self *self, const struct nt_listen_options *options, uint64_t cookie,
                     struct nt_listener **out)
{
    struct nt_listener *listener = calloc(1, sizeof(*listener));

    if (!listener)
        return hw_no_memory("a listener");
    listener->self = self;
    TAILQ_INIT(&listener->callers);
    listener->epoll_fd = -1;

    uint8_t proof[NT_PROOF_SIZE];
    int status = nt_ports_open(&listener->ports, self, options);

    /* A key that cannot be used should fail here, and not at the first caller. */
    if (!status)
        status = nt_key_proof(self->key, self->contact.token, 0, false, proof);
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
    return listener->ports.meet_port;
}

static void greet(struct nt_listener *listener, int port, int fd, const struct sockaddr *from)
{
    struct nt_greeting greeting = {NT_VERSION, NT_VERSION, listener->self->contact.id};
    struct caller *caller = calloc(1, sizeof(*caller));
    struct nt_letter letter;

    if (!caller || hw_random(greeting.challenge, NT_CHALLENGE_SIZE)) {
        hw_fd_close(&fd);
        free(caller);
        return;
    }
    caller->port = port;
    caller->since = hw_now();
    caller->arrival.fd = fd;
    caller->arrival.same_host = port == NT_PORT_LOCAL;
    caller->arrival.same_user = port == NT_PORT_LOCAL && nt_socket_is_same_user(fd);
    caller->arrival.from = nt_address_of_socket(from);
    memcpy(caller->challenge, greeting.challenge, NT_CHALLENGE_SIZE);
    TAILQ_INSERT_TAIL(&listener->callers, caller, entry);
    listener->caller_count++;
    if (port != NT_PORT_LOCAL)
        nt_socket_tune_tcp(fd, listener->self->timeout_ns);
    nt_greeting_encode(&greeting, &letter);
    if (nt_letter_send(fd, &letter, -1) ||
        nt_socket_watch(listener->epoll_fd, fd, (uintptr_t)caller, false))
        drop(listener, caller);
}

static void accept_some(struct nt_listener *listener, int port)
{
    for (int i = 0; i < BURST; i++) {
        union nt_sockaddr from = {0};
        socklen_t length = sizeof(from);
        int fd = hw_fd_own(
            accept4(listener->ports.fds[port], &from.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
        bool starved = fd < 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED;
        struct caller *oldest = TAILQ_FIRST(&listener->callers);
        bool crowded = fd >= 0 && listener->caller_count >= MAX_CALLERS;

        if (oldest && (crowded || (starved && hw_now() - oldest->since > 100 * HW_MS)))
            drop(listener, oldest);
        else if (starved)
            pause_ports(listener);
        if (fd < 0)
            return;
        greet(listener, port, fd, &from.any);
    }
}

static int check_key(const struct nt_self *self, struct caller *caller)
{
    static const uint8_t none[NT_PROOF_SIZE];
    const struct nt_hello *hello = &caller->arrival.hello;
    uint8_t expected[NT_PROOF_SIZE];

    if (caller->port != NT_PORT_MEET)
        return hw_fail(HAUL_EDENIED, "this is not the port of the option listen");

    int status = nt_key_proof(self->key, caller->challenge, hello->link_id, false, expected);

    if (status)
        return status;
    if (!self->key[0] && !nt_proof_equal(none, hello->proof, NT_PROOF_SIZE))
        return hw_fail(HAUL_EDENIED, "a key was given, but the listener has none");
    if (!nt_proof_equal(expected, hello->proof, NT_PROOF_SIZE))
        return hw_fail(HAUL_EDENIED, "wrong or missing key");
    return nt_key_proof(self->key, caller->challenge, hello->link_id, true, caller->arrival.proof);
}

static int check(const struct nt_self *self, struct caller *caller)
{
    struct nt_hello *hello = &caller->arrival.hello;

    if (!nt_hello_decode(&caller->letter, hello))
        return hw_fail(HAUL_EIO, "malformed handshake");
    if (hello->version != NT_VERSION)
        return hw_fail(HAUL_EVERSION, "protocol %u is unknown", hello->version);
    if (hello->purpose == NT_MEET)
        return check_key(self, caller);

    uint8_t token[NT_TOKEN_SIZE];

    memcpy(token, self->contact.token, sizeof(token));

    int status = self->find_token ? self->find_token(self, &hello->identity, token) : HAUL_OK;

    if (status)
        return status;
    caller->arrival.identity = hello->identity;
    if (!nt_proof_equal(token, hello->proof, NT_TOKEN_SIZE))
        return hw_fail(HAUL_EDENIED, "wrong token");
    if (hello->purpose != NT_OPEN && hello->purpose != NT_RESUME && hello->purpose != NT_DATA)
        return hw_fail(HAUL_EVERSION, "request %u is unknown", hello->purpose);
    return HAUL_OK;
}

static void refuse(const struct nt_arrival *arrival, int status)
{
    struct nt_welcome welcome = {.status = status, .body = hw_error()};
    struct nt_letter letter;

    hw_log(HAUL_LOG_INFO, "refused a caller: %s", hw_error());
    welcome.body_length = strlen(hw_error());
    nt_welcome_encode(&welcome, &letter);
    nt_letter_send(arrival->fd, &letter, -1);
}

static void hear(struct nt_listener *listener, struct caller *caller, nt_arrival_fn fn, void *arg)
{
    int status = nt_letter_receive(caller->arrival.fd, &caller->letter, NULL);

    if (status == HAUL_PENDING)
        return;
    if (!status) {
        nt_socket_unwatch(listener->epoll_fd, caller->arrival.fd);
        status = check(listener->self, caller);
        if (!status)
            status = fn(&caller->arrival, arg);
        if (status && caller->arrival.fd >= 0)
            refuse(&caller->arrival, status);
    }
    drop(listener, caller);
}

void nt_listener_poll(struct nt_listener *listener, nt_arrival_fn fn, void *arg)
{
    struct epoll_event events[4 * BURST];
    int count = epoll_wait(listener->epoll_fd, events, HW_COUNT(events), 0);

    /* Callers first: accepting may free a caller that `events` still points to. */
    for (int i = 0; i < count; i++)
        if (events[i].data.u64 >= NT_PORT_COUNT)
            hear(listener, hw_pointer(events[i].data.u64), fn, arg);
    for (int i = 0; i < count; i++)
        if (events[i].data.u64 < NT_PORT_COUNT)
            accept_some(listener, (int)events[i].data.u64);
}

bool nt_listener_tick(struct nt_listener *listener, int64_t now)
{
    drop_older(listener, now - listener->self->timeout_ns);
    if (listener->paused)
        watch_ports(listener);
    return listener->paused || listener->caller_count;
}

int nt_arrival_answer(const struct nt_arrival *arrival, const void *blob, size_t length)
{
    struct nt_welcome welcome = {.body = blob, .body_length = length};
    struct nt_letter letter;

    memcpy(welcome.proof, arrival->proof, NT_PROOF_SIZE);
    nt_welcome_encode(&welcome, &letter);
    return nt_letter_send(arrival->fd, &letter, -1);
}
