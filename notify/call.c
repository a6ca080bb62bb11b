/* Calls one address of an agent, one step at a time, with a growing pause after each failure. */
#include "notify/call.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

#define MAX_REST (64 * HW_MS)
#define CONNECT_LIMIT (500 * HW_MS)
#define FIRST_LOOK (20 * HW_MS)
#define LATER_LOOK (250 * HW_MS)

/* How much a failure tells about the agent. A dial reports the one that tells most. */
enum closeness { NO_SOCKET = 1, NO_ROUTE, REFUSED, NO_ANSWER, ANSWERED };

void nt_call_hang_up(const struct nt_dial *dial, struct nt_call *call)
{
    /* A hello that is still on its way must not arrive after that of a later call. */
    if (call->phase == NT_CALL_WELCOME)
        nt_socket_reset(dial->epoll_fd, &call->fd);
    nt_socket_close(dial->epoll_fd, &call->fd);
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
    if (call->index < 0)
        return rest(dial, call, error == EAGAIN ? ANSWERED : NO_SOCKET, error != EAGAIN, now);
    return rest(dial, call, error == ECONNREFUSED ? REFUSED : NO_ROUTE, error == ECONNREFUSED, now);
}

static int begin(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    union nt_sockaddr to;
    socklen_t length = call->index < 0
                           ? nt_local_socket(dial->to.id, &to)
                           : nt_address_to_socket(&dial->to.addresses.items[call->index], &to);

    call->fd = nt_socket(to.any.sa_family);
    if (call->fd < 0 || (connect(call->fd, &to.any, length) && errno != EINPROGRESS))
        return connect_failed(dial, call, errno, now);
    if (call->index >= 0)
        nt_socket_tune_caller(call->fd);
    if (!call->failures)
        note(dial, call, NO_ROUTE, "it does not answer");
    call->phase = NT_CALL_CONNECTING;
    call->letter.length = call->sent_ahead = 0;
    call->due = now + FIRST_LOOK;
    call->give_up_at = now + CONNECT_LIMIT * (int64_t)hw_min(call->failures + 1, 2);

    /* The listener speaks first, so the socket turns readable however the attempt ends. */
    int status = nt_socket_watch(dial->epoll_fd, call->fd, dial->cookie, false);

    return status ? status : HAUL_PENDING;
}

static int send_hello(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    const struct nt_self *self = dial->self;
    struct nt_hello hello = {.version = NT_VERSION,
                             .purpose = (uint8_t)dial->purpose,
                             .agent_id = self->contact.id,
                             .link_id = dial->link_id,
                             .received = dial->received,
                             .window = self->window,
                             .port = self->port,
                             .identity = dial->to.identity};
    struct nt_letter *letter = &call->letter;

    memcpy(hello.name, self->contact.name, sizeof(hello.name));
    memcpy(hello.proof, dial->to.token, NT_TOKEN_SIZE);
    if (dial->purpose == NT_MEET) {
        int status = nt_key_proof(self->key, call->challenge, dial->link_id, false, hello.proof);

        if (status)
            return status;
    }
    nt_hello_encode(&hello, letter);
    letter->length -= call->sent_ahead;
    memmove(letter->bytes, letter->bytes + call->sent_ahead, letter->length);
    if (nt_letter_send(call->fd, letter, -1))
        return rest(dial, call, ANSWERED, false, now);
    letter->length = 0;
    call->phase = NT_CALL_WELCOME;
    call->due = call->index < 0 ? INT64_MAX : now + LATER_LOOK;
    return HAUL_PENDING;
}

static int on_greeting(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    struct nt_greeting greeting;

    if (!nt_greeting_decode(&call->letter, &greeting) ||
        (dial->purpose != NT_MEET && greeting.agent_id != dial->to.id)) {
        hw_set_error("another agent listens there now");
        return rest(dial, call, REFUSED, true, now);
    }
    if (greeting.min_version > NT_VERSION || greeting.max_version < NT_VERSION)
        return hw_fail(HAUL_EVERSION, "it speaks protocols %u to %u, and this release speaks %u",
                       greeting.min_version, greeting.max_version, NT_VERSION);
    if (dial->purpose == NT_PROBE) {
        hw_set_error("it lives, but has not called back");
        return rest(dial, call, ANSWERED, false, now);
    }
    call->gone_since = 0;
    memcpy(call->challenge, greeting.challenge, NT_CHALLENGE_SIZE);
    return send_hello(dial, call, now);
}

static int on_welcome(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    struct nt_welcome *welcome = &dial->welcome;
    uint8_t proof[NT_PROOF_SIZE];

    if (!nt_welcome_decode(&call->letter, welcome))
        return hw_fail(HAUL_EIO, "its handshake is malformed");
    if (welcome->status) {
        hw_set_error("it refused: %.*s", (int)welcome->body_length, (const char *)welcome->body);
        /* It is shutting down, and its successor may listen at the same address. */
        if (dial->purpose == NT_MEET && welcome->status == HAUL_ELOST)
            return rest(dial, call, ANSWERED, false, now);
        return welcome->status;
    }
    if (dial->purpose != NT_MEET)
        return HAUL_OK;

    int status = nt_key_proof(dial->self->key, call->challenge, dial->link_id, true, proof);

    if (!status && !nt_proof_equal(proof, welcome->proof, NT_PROOF_SIZE))
        return hw_fail(HAUL_EDENIED, "the listener does not have our key");
    return status;
}

/*
 * A listener that closes in the middle of TCP's handshake can leave our end connected to nothing,
 * and the kernel learns that only by sending. So the hello's first byte, which is the same in every
 * hello, goes ahead. Where nobody is, it draws a reset.
 */
static void on_accepted(struct nt_dial *dial, struct nt_call *call)
{
    note(dial, call, ANSWERED, "it accepted the connection but does not answer");
    call->phase = NT_CALL_GREETING;
    if (call->index >= 0)
        call->sent_ahead = nt_socket_send(call->fd, NT_MAGIC, 1, NULL, 0) == 1;
}

/* Runs when the socket has nothing to read. A listener that has accepted may be busy for long. */
static int on_silence(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    union nt_sockaddr peer;
    socklen_t length = sizeof(peer);

    if (now < call->due)
        return HAUL_PENDING;
    if (call->phase == NT_CALL_CONNECTING && !getpeername(call->fd, &peer.any, &length)) {
        on_accepted(dial, call);
    } else if (call->phase == NT_CALL_CONNECTING ? now >= call->give_up_at
                                                 : nt_socket_is_stuck(call->fd)) {
        hw_set_error("no answer");
        return rest(dial, call, NO_ANSWER, false, now);
    }
    call->gone_since = call->phase == NT_CALL_CONNECTING ? call->gone_since : 0;
    call->due = call->index < 0 ? INT64_MAX : now + LATER_LOOK;
    return HAUL_PENDING;
}

int nt_call_step(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    if (call->phase == NT_CALL_RESTING)
        return now < call->due ? HAUL_PENDING : begin(dial, call, now);

    errno = 0;
    int status = nt_letter_receive(call->fd, &call->letter, &dial->shm_fd);
    int error = errno;

    if (status == HAUL_PENDING)
        return on_silence(dial, call, now);
    if (status == HAUL_EIO && error && error != ECONNRESET && call->phase == NT_CALL_CONNECTING)
        return connect_failed(dial, call, error, now);
    if (status)
        return rest(dial, call, status == HAUL_EBLOB ? REFUSED : ANSWERED, status == HAUL_EBLOB,
                    now);
    return call->phase == NT_CALL_WELCOME ? on_welcome(dial, call, now)
                                          : on_greeting(dial, call, now);
}
