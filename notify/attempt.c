/* Connects to one address of an agent, one step at a time, and backs off after each failure. */
#include "notify/attempt.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "notify/socket.h"
#include "notify/ticket.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

#define CONNECT_TIMEOUT (500 * HW_MS)
#define FIRST_CHECK (20 * HW_MS)
#define CHECK_INTERVAL (250 * HW_MS)
#define NO_REPLY "it accepted the connection but does not answer"

void nt_attempt_close(const struct nt_dial *dial, struct nt_attempt *attempt)
{
    /* A hello that is still on its way must not arrive after that of a later connection. */
    if (attempt->phase == NT_ATTEMPT_WELCOME)
        nt_socket_reset(dial->epoll_fd, &attempt->fd);
    nt_socket_close(dial->epoll_fd, &attempt->fd);
    nt_client_end(&attempt->client);
    attempt->phase = NT_ATTEMPT_BACKOFF;
}

/*
 * Keeps the error for the message with which the dial may fail, if this attempt got further than
 * the others. An address's newer error always replaces its older one.
 */
static void record_error(struct nt_dial *dial, const struct nt_attempt *attempt,
                         enum nt_error_rank rank, const char *last_error)
{
    char text[NT_ADDRESS_TEXT] = "its Unix socket";

    if ((int)rank <= dial->error_rank && attempt->index != dial->index)
        return;
    if (attempt->index >= 0)
        nt_address_text(&dial->to.addresses.items[attempt->index], text);
    snprintf(dial->last_error, sizeof(dial->last_error), "%s: %s", text, last_error);
    dial->error_rank = rank;
    dial->index = attempt->index;
}

/*
 * Ends this try, for the reason in hw_error(), and schedules the next. `gone` says that the failure
 * shows the agent not to be at this address.
 */
static int back_off(struct nt_dial *dial, struct nt_attempt *attempt, enum nt_error_rank rank,
                    bool gone, int64_t now)
{
    if (!dial->worked_before || attempt->index <= 0)
        record_error(dial, attempt, rank, hw_error());
    nt_attempt_close(dial, attempt);
    hw_fd_close(&dial->shm_fd);
    if (!gone)
        attempt->gone_since = 0;
    else if (!attempt->gone_since)
        attempt->gone_since = now;
    attempt->failed_at = now;
    attempt->due = now + nt_dial_backoff(++attempt->failures);
    return dial->purpose == NT_DATA ? hw_fail(HAUL_EIO, "%s", dial->last_error) : HAUL_PENDING;
}

static bool has_connection(const struct nt_dial *dial)
{
    for (unsigned i = 0; i < dial->attempt_count; i++)
        if (dial->attempts[i].fd >= 0)
            return true;
    return false;
}

/*
 * The connection was accepted, and closed before the first byte of a greeting. A live agent answers
 * every intact opening, if only to refuse it. This is how a sidecar or docker-proxy passes on a
 * "connection refused".
 */
static int on_hang_up(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now)
{
    hw_set_error(
        "it closes each connection at once, as a proxy does when nothing listens behind it");
    return back_off(dial, attempt, NT_ANSWERED, true, now);
}

static int connect_failed(struct nt_dial *dial, struct nt_attempt *attempt, int error, int64_t now)
{
    bool out_of_fds = error == EMFILE || error == ENFILE;

    errno = error;
    if (out_of_fds && !has_connection(dial))
        return hw_fail(HAUL_ERESOURCE, "no descriptor for a connection (RLIMIT_NOFILE): %m");
    hw_set_error("%m");
    if (attempt->local && attempt->index >= 0) {
        hw_set_error("without the option key, it admits only its own user in its own network "
                     "namespace (%s)",
                     hw_error());
        return back_off(dial, attempt, NT_ANSWERED, false, now);
    }
    if (attempt->local)
        return back_off(dial, attempt, error == EAGAIN ? NT_ANSWERED : NT_NO_SOCKET,
                        error != EAGAIN, now);
    if (error == ECONNRESET)
        return on_hang_up(dial, attempt, now);
    return back_off(dial, attempt, error == ECONNREFUSED ? NT_REFUSED : NT_NO_ROUTE,
                    error == ECONNREFUSED, now);
}

/* Decides whether a failed handshake is tried again (HAUL_PENDING) or ends the dial. */
static int on_failure(struct nt_dial *dial, struct nt_attempt *attempt, int status, int64_t now)
{
    bool refused = attempt->client.refused;

    if (status == HAUL_EIO && !attempt->local && attempt->phase != NT_ATTEMPT_WELCOME &&
        !attempt->client.msg.length)
        return on_hang_up(dial, attempt, now);
    /* The server lacks the memory for a handshake, which may pass. */
    if (refused && status == HAUL_ERESOURCE && attempt->phase == NT_ATTEMPT_GREETING)
        return back_off(dial, attempt, NT_ANSWERED, false, now);
    /* The server is shutting down, and its successor may listen at the same address. */
    if (refused && dial->purpose == NT_RENDEZVOUS && status == HAUL_ELOST)
        return back_off(dial, attempt, NT_ANSWERED, false, now);
    /*
     * The TCP engine retries its own refusals. And a refusal in a greeting is not authenticated, so
     * it must not end a link that has worked: the real agent never refuses its own ticket.
     */
    if (refused && (dial->purpose == NT_DATA ||
                    (dial->worked_before && attempt->phase == NT_ATTEMPT_GREETING)))
        return back_off(dial, attempt, NT_ANSWERED, false, now);
    if (refused || (status != HAUL_EIO && status != HAUL_EBLOB))
        return status;
    return back_off(dial, attempt, status == HAUL_EBLOB ? NT_REFUSED : NT_ANSWERED,
                    status == HAUL_EBLOB, now);
}

static int send_opening(struct nt_dial *dial, struct nt_attempt *attempt, bool to_own_user)
{
    const struct nt_self *self = dial->self;
    struct nt_opening opening = {(uint8_t)dial->purpose, !to_own_user, dial->to.id};

    switch (dial->purpose) {
    case NT_OPEN:
        opening.identity = dial->to.identity;
        return nt_client_send_opening(&attempt->client, attempt->fd, &opening, dial->to.token,
                                      NT_TOKEN_SIZE);
    case NT_RESUME:
    case NT_DATA:
        opening.identity = nt_ticket_identity(&dial->ticket);
        return nt_client_send_opening(&attempt->client, attempt->fd, &opening, dial->ticket.token,
                                      NT_TOKEN_SIZE);
    default:
        opening.sealed = dial->purpose == NT_RENDEZVOUS && self->key[0];
        return nt_client_send_opening(&attempt->client, attempt->fd, &opening, self->rendezvous_key,
                                      NT_KEY_SIZE);
    }
}

/* A listener that has accepted may be busy for long, so each try that times out doubles this. */
static int64_t reply_timeout(const struct nt_dial *dial, const struct nt_attempt *attempt)
{
    uint64_t timeout = dial->reply_timeout_ns
                           ? (uint64_t)dial->reply_timeout_ns
                           : hw_max((uint64_t)dial->self->timeout_ns / 4, HW_SECOND);

    return (int64_t)(timeout << hw_min(attempt->stalls, 12)) + 2 * dial->round_trip_ns;
}

/*
 * Any process may bind an abstract name that is free, so another user's socket gets a TLS handshake
 * and never the bare token. TLS cannot vouch for the shared memory that follows. So the agent must
 * also be known to be in this network namespace, where it holds the name.
 */
static int on_connected(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now)
{
    bool to_own_user = attempt->local && nt_socket_is_same_user(attempt->fd);

    if (attempt->local && !to_own_user && dial->purpose == NT_RENDEZVOUS)
        return hw_fail(HAUL_EDENIED, "it runs as another user, so both ends need the option key");
    if (attempt->local && !to_own_user &&
        (dial->to.netns_id == NT_NETNS_UNKNOWN ||
         dial->self->contact.netns_id == NT_NETNS_UNKNOWN)) {
        hw_set_error("it is another user's, and /proc is missing");
        return back_off(dial, attempt, NT_NO_SOCKET, true, now);
    }

    int status = send_opening(dial, attempt, to_own_user);

    if (!status)
        status = nt_socket_watch(dial->epoll_fd, attempt->fd, dial->cookie, false);
    if (status)
        return on_failure(dial, attempt, status, now);
    attempt->phase = NT_ATTEMPT_GREETING;
    attempt->due = now + FIRST_CHECK;
    attempt->give_up_at = now + reply_timeout(dial, attempt);
    return HAUL_PENDING;
}

static int step_connecting(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now)
{
    int error = nt_socket_connect_result(attempt->fd);

    if (!error)
        return on_connected(dial, attempt, now);
    if (error != EINPROGRESS)
        return connect_failed(dial, attempt, error, now);
    if (now >= attempt->due) {
        hw_set_error("no answer");
        return back_off(dial, attempt, NT_NO_ANSWER, false, now);
    }
    return nt_socket_watch(dial->epoll_fd, attempt->fd, dial->cookie, true) ? HAUL_ERESOURCE
                                                                            : HAUL_PENDING;
}

/*
 * The source address alone would not choose among NICs of one subnet. Before Linux 5.7 only root
 * may name the device, and the address must do.
 */
static int bind_to_device(const struct nt_dial *dial, int fd)
{
    union nt_sockaddr from;
    socklen_t length = nt_address_to_socket(&dial->from, &from);

    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, dial->device, (socklen_t)strlen(dial->device));
    return bind(fd, &from.any, length);
}

static int begin(struct nt_dial *dial, struct nt_attempt *attempt, bool local, uint64_t id,
                 int64_t now)
{
    union nt_sockaddr to;
    socklen_t length = local ? nt_local_socket(id, &to)
                             : nt_address_to_socket(&dial->to.addresses.items[attempt->index], &to);

    attempt->local = local;
    attempt->fd = nt_socket(to.any.sa_family);
    if (attempt->fd < 0 || (dial->device && bind_to_device(dial, attempt->fd)) ||
        (connect(attempt->fd, &to.any, length) && errno != EINPROGRESS))
        return connect_failed(dial, attempt, errno, now);
    if (dial->purpose == NT_DATA)
        nt_socket_tune_tcp(attempt->fd, dial->self->timeout_ns);
    else if (!local)
        nt_socket_tune_client(attempt->fd);
    if (!attempt->failures)
        record_error(dial, attempt, NT_NO_ROUTE, "it does not answer");
    attempt->phase = NT_ATTEMPT_CONNECTING;
    attempt->greeting_late = attempt->client.refused = false;
    attempt->due =
        now + CONNECT_TIMEOUT * (int64_t)hw_min(attempt->failures + 1, 2) + 2 * dial->round_trip_ns;
    return step_connecting(dial, attempt, now);
}

static int on_greeting(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now)
{
    const struct nt_self *self = dial->self;
    struct nt_hello hello = {.agent_id = self->contact.id,
                             .link_id = dial->link_id,
                             .received = dial->received,
                             .notify_window = self->notify_window,
                             .port = self->port,
                             .source = nt_address_of_own_end(attempt->fd)};

    if (dial->purpose == NT_PROBE) {
        hw_set_error("it lives, but has not reconnected");
        return back_off(dial, attempt, NT_ANSWERED, false, now);
    }
    attempt->gone_since = 0;
    /* A rendezvous without a key goes on at the agent's Unix socket. */
    if (!attempt->local && !attempt->client.opening.sealed) {
        nt_attempt_close(dial, attempt);
        return begin(dial, attempt, true, attempt->client.listener_id, now);
    }
    memcpy(hello.name, self->contact.name, sizeof(hello.name));

    int status = dial->before_hello ? dial->before_hello(&hello, dial->arg) : HAUL_OK;

    if (status)
        return status;
    status = nt_client_send_hello(&attempt->client, attempt->fd, &hello);
    if (status)
        return on_failure(dial, attempt, status, now);
    attempt->phase = NT_ATTEMPT_WELCOME;
    attempt->give_up_at = now + reply_timeout(dial, attempt);
    attempt->due = attempt->local ? INT64_MAX : now + CHECK_INTERVAL;
    return HAUL_PENDING;
}

/* Handles a socket that has nothing to read yet while a handshake message is awaited. */
static int on_silence(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now)
{
    if (now < attempt->due)
        return HAUL_PENDING;
    if (nt_socket_is_stuck(attempt->fd)) {
        hw_set_error("no answer");
        return back_off(dial, attempt, NT_NO_ANSWER, false, now);
    }
    /* The server may only be busy, but something on the path may also have lost a message. */
    if (!attempt->local && now >= attempt->give_up_at) {
        attempt->stalls++;
        hw_set_error(NO_REPLY);
        return back_off(dial, attempt, NT_ANSWERED, false, now);
    }
    if (!attempt->greeting_late)
        record_error(dial, attempt, NT_ANSWERED, NO_REPLY);
    /* A proxy needs a moment to find that nothing listens. Only a longer wait shows a server. */
    if (attempt->greeting_late || attempt->local)
        attempt->gone_since = 0;
    attempt->greeting_late = true;
    attempt->due = attempt->local ? INT64_MAX : now + CHECK_INTERVAL;
    return HAUL_PENDING;
}

int nt_attempt_step(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now)
{
    if (attempt->phase == NT_ATTEMPT_BACKOFF)
        return now < attempt->due ? HAUL_PENDING
                                  : begin(dial, attempt, attempt->index < 0, dial->to.id, now);
    if (attempt->phase == NT_ATTEMPT_CONNECTING)
        return step_connecting(dial, attempt, now);

    bool greeted = attempt->phase == NT_ATTEMPT_WELCOME;
    int status = greeted ? nt_client_receive_welcome(&attempt->client, attempt->fd, &dial->welcome,
                                                     &dial->shm_fd)
                         : nt_client_receive_greeting(&attempt->client, attempt->fd);

    if (status == HAUL_PENDING)
        return on_silence(dial, attempt, now);
    if (status)
        return on_failure(dial, attempt, status, now);
    return greeted ? HAUL_OK : on_greeting(dial, attempt, now);
}
