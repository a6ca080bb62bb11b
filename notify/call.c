/* Calls one address of an agent, one step at a time, with a growing pause after each failure. */
#include "notify/call.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "notify/socket.h"
#include "notify/ticket.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

#define MAX_REST (64 * HW_MS)
#define CONNECT_LIMIT (500 * HW_MS)
#define FIRST_LOOK (20 * HW_MS)
#define LATER_LOOK (250 * HW_MS)
#define MUTE "it accepted the connection but does not answer"

/* How much a failure tells about the agent. A dial reports the one that tells most. */
enum closeness { NO_SOCKET = 1, NO_ROUTE, REFUSED, NO_ANSWER, ANSWERED };

void nt_call_hang_up(const struct nt_dial *dial, struct nt_call *call)
{
    /* A hello that is still on its way must not arrive after that of a later call. */
    if (call->phase == NT_CALL_WELCOME)
        nt_socket_reset(dial->epoll_fd, &call->fd);
    nt_socket_close(dial->epoll_fd, &call->fd);
    nt_caller_end(&call->caller);
    call->phase = NT_CALL_RESTING;
}

/* Keeps `trouble` for the message with which the dial may fail. Later news of an address wins. */
static void note(struct nt_dial *dial, const struct nt_call *call, enum closeness closeness,
                 const char *trouble)
{
    char text[NT_ADDRESS_TEXT] = "its Unix socket";

    if ((int)closeness <= dial->closeness && call->index != dial->index)
        return;
    if (call->index >= 0)
        nt_address_text(&dial->to.addresses.items[call->index], text);
    snprintf(dial->trouble, sizeof(dial->trouble), "%s: %s", text, trouble);
    dial->closeness = closeness;
    dial->index = call->index;
}

/* Gives this try up; hw_error() says why. `gone`: the agent is surely not there. */
static int rest(struct nt_dial *dial, struct nt_call *call, enum closeness closeness, bool gone,
                int64_t now)
{
    if (!dial->proven || call->index <= 0)
        note(dial, call, closeness, hw_error());
    nt_call_hang_up(dial, call);
    hw_fd_close(&dial->shm_fd);
    if (!gone)
        call->gone_since = 0;
    else if (!call->gone_since)
        call->gone_since = now;
    call->failed_at = now;
    call->due = now + (int64_t)hw_min((uint64_t)HW_MS << hw_min(call->failures++, 10), MAX_REST);
    return HAUL_PENDING;
}

static bool has_connection(const struct nt_dial *dial)
{
    for (unsigned i = 0; i < dial->call_count; i++)
        if (dial->calls[i].fd >= 0)
            return true;
    return false;
}

static int connect_failed(struct nt_dial *dial, struct nt_call *call, int error, int64_t now)
{
    bool starved = error == EMFILE || error == ENFILE;

    errno = error;
    if (starved && !has_connection(dial))
        return hw_fail(HAUL_ERESOURCE, "no descriptor for a connection (RLIMIT_NOFILE): %m");
    hw_set_error("%m");
    if (call->local && call->index >= 0) {
        hw_set_error("without the option key, it admits only its own user in its own network "
                     "namespace (%s)",
                     hw_error());
        return rest(dial, call, ANSWERED, false, now);
    }
    if (call->local)
        return rest(dial, call, error == EAGAIN ? ANSWERED : NO_SOCKET, error != EAGAIN, now);
    if (error == ECONNRESET)
        return rest(dial, call, ANSWERED, false, now);
    return rest(dial, call, error == ECONNREFUSED ? REFUSED : NO_ROUTE, error == ECONNREFUSED, now);
}

/* What a failure of the handshake means for the dial. */
static int on_failure(struct nt_dial *dial, struct nt_call *call, int status, int64_t now)
{
    bool refused = call->caller.refused;

    /* It is shutting down, and its successor may listen at the same address. */
    if (refused && dial->purpose == NT_MEET && status == HAUL_ELOST)
        return rest(dial, call, ANSWERED, false, now);
    /* The agent never refuses its own ticket, so a link does not end on an unsealed word. */
    if (refused && dial->proven && call->phase == NT_CALL_GREETING)
        return rest(dial, call, ANSWERED, false, now);
    if (refused || (status != HAUL_EIO && status != HAUL_EBLOB))
        return status;
    return rest(dial, call, status == HAUL_EBLOB ? REFUSED : ANSWERED, status == HAUL_EBLOB, now);
}

static int send_opening(struct nt_dial *dial, struct nt_call *call, bool to_own_user)
{
    const struct nt_self *self = dial->self;
    struct nt_opening opening = {(uint8_t)dial->purpose, !to_own_user, dial->to.id};

    switch (dial->purpose) {
    case NT_OPEN:
        opening.identity = dial->to.identity;
        return nt_caller_open(&call->caller, call->fd, &opening, dial->to.token, NT_TOKEN_SIZE);
    case NT_RESUME:
        opening.identity = nt_ticket_identity(&dial->ticket);
        return nt_caller_open(&call->caller, call->fd, &opening, dial->ticket.token, NT_TOKEN_SIZE);
    default:
        opening.sealed = dial->purpose == NT_MEET && self->key[0];
        return nt_caller_open(&call->caller, call->fd, &opening, self->meeting_key, NT_KEY_SIZE);
    }
}

/*
 * Anybody may take the name of a Unix socket that is free, so another user gets only TLS there.
 * That cannot vouch for the shared memory that follows, which is why the agent must also be known
 * to be in this namespace, where it holds the name.
 */
static int on_connected(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    bool to_own_user = call->local && nt_socket_is_same_user(call->fd);

    if (call->local && !to_own_user && dial->purpose == NT_MEET)
        return hw_fail(HAUL_EDENIED, "it runs as another user, so both ends need the option key");
    if (call->local && !to_own_user &&
        (dial->to.place == NT_SOMEWHERE || dial->self->contact.place == NT_SOMEWHERE)) {
        hw_set_error("it is another user's, and /proc is missing");
        return rest(dial, call, NO_SOCKET, true, now);
    }

    int status = send_opening(dial, call, to_own_user);

    if (!status)
        status = nt_socket_watch(dial->epoll_fd, call->fd, dial->cookie, false);
    if (status)
        return on_failure(dial, call, status, now);
    call->phase = NT_CALL_GREETING;
    call->due = now + FIRST_LOOK;
    call->give_up_at = now + (int64_t)(hw_max((uint64_t)dial->self->timeout_ns / 4, HW_SECOND)
                                       << hw_min(call->stalls, 12));
    return HAUL_PENDING;
}

static int step_connecting(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    int error = nt_socket_connect_result(call->fd);

    if (!error)
        return on_connected(dial, call, now);
    if (error != EINPROGRESS)
        return connect_failed(dial, call, error, now);
    if (now >= call->due) {
        hw_set_error("no answer");
        return rest(dial, call, NO_ANSWER, false, now);
    }
    return nt_socket_watch(dial->epoll_fd, call->fd, dial->cookie, true) ? HAUL_ERESOURCE
                                                                         : HAUL_PENDING;
}

static int begin(struct nt_dial *dial, struct nt_call *call, bool local, uint64_t id, int64_t now)
{
    union nt_sockaddr to;
    socklen_t length = local ? nt_local_socket(id, &to)
                             : nt_address_to_socket(&dial->to.addresses.items[call->index], &to);

    call->local = local;
    call->fd = nt_socket(to.any.sa_family);
    if (call->fd < 0 || (connect(call->fd, &to.any, length) && errno != EINPROGRESS))
        return connect_failed(dial, call, errno, now);
    if (!local)
        nt_socket_tune_caller(call->fd);
    if (!call->failures)
        note(dial, call, NO_ROUTE, "it does not answer");
    call->phase = NT_CALL_CONNECTING;
    call->kept_waiting = call->caller.refused = false;
    call->due = now + CONNECT_LIMIT * (int64_t)hw_min(call->failures + 1, 2);
    return step_connecting(dial, call, now);
}

static int on_greeting(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    const struct nt_self *self = dial->self;
    struct nt_hello hello = {.agent_id = self->contact.id,
                             .link_id = dial->link_id,
                             .received = dial->received,
                             .window = self->window,
                             .port = self->port};

    if (dial->purpose == NT_PROBE) {
        hw_set_error("it lives, but has not called back");
        return rest(dial, call, ANSWERED, false, now);
    }
    call->gone_since = 0;
    /* A rendezvous without a key goes on at the agent's Unix socket. */
    if (!call->local && !call->caller.opening.sealed) {
        nt_call_hang_up(dial, call);
        return begin(dial, call, true, call->caller.listener_id, now);
    }
    memcpy(hello.name, self->contact.name, sizeof(hello.name));

    int status = nt_caller_say_hello(&call->caller, call->fd, &hello);

    if (status)
        return on_failure(dial, call, status, now);
    call->phase = NT_CALL_WELCOME;
    call->due = call->local ? INT64_MAX : now + LATER_LOOK;
    return HAUL_PENDING;
}

/* Runs when the socket has nothing to read. A listener that has accepted may be busy for long. */
static int on_silence(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    if (now < call->due)
        return HAUL_PENDING;
    if (nt_socket_is_stuck(call->fd)) {
        hw_set_error("no answer");
        return rest(dial, call, NO_ANSWER, false, now);
    }
    /* Or something between us has swallowed a message. */
    if (!call->local && now >= call->give_up_at) {
        call->stalls++;
        hw_set_error(MUTE);
        return rest(dial, call, ANSWERED, false, now);
    }
    if (!call->kept_waiting)
        note(dial, call, ANSWERED, MUTE);
    call->kept_waiting = true;
    call->gone_since = 0;
    call->due = call->local ? INT64_MAX : now + LATER_LOOK;
    return HAUL_PENDING;
}

int nt_call_step(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    if (call->phase == NT_CALL_RESTING)
        return now < call->due ? HAUL_PENDING
                               : begin(dial, call, call->index < 0, dial->to.id, now);
    if (call->phase == NT_CALL_CONNECTING)
        return step_connecting(dial, call, now);

    bool greeted = call->phase == NT_CALL_WELCOME;
    int status =
        greeted ? nt_caller_hear_welcome(&call->caller, call->fd, &dial->welcome, &dial->shm_fd)
                : nt_caller_hear_greeting(&call->caller, call->fd);

    if (status == HAUL_PENDING)
        return on_silence(dial, call, now);
    if (status)
        return on_failure(dial, call, status, now);
    return greeted ? HAUL_OK : on_greeting(dial, call, now);
}
