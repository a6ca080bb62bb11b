/* Connects to the target's port, checks who answers, and shows the token. */
#include "tcp_backend/dial.h"

#include <errno.h>

#include "notify/link.h"
#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

/*
 * The source address alone would not choose among NICs of one subnet. Before Linux 5.7 only root
 * may name the device, and the address must do.
 */
static int bind_to(int fd, const struct tcp_rail *rail)
{
    union nt_sockaddr from;
    socklen_t length = nt_address_to_socket(&rail->from, &from);

    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, rail->device, (socklen_t)strlen(rail->device));
    return bind(fd, &from.any, length);
}

int hw_tcp_dial_start(struct tcp_dial *dial)
{
    /* A socket that is given up must not go on sending what it holds. */
    static const struct linger reset = {.l_onoff = 1};
    union nt_sockaddr to;
    socklen_t length = nt_address_to_socket(&dial->to, &to);

    dial->phase = TCP_DIAL_CONNECTING;
    dial->letter.length = 0;
    dial->fd = nt_socket(to.any.sa_family);
    if (dial->fd < 0 && (errno == EMFILE || errno == ENFILE))
        return hw_fail(HAUL_ERESOURCE, "no descriptor for a connection (RLIMIT_NOFILE): %m");
    if (dial->fd < 0 || (dial->rail && bind_to(dial->fd, dial->rail)) ||
        (connect(dial->fd, &to.any, length) && errno != EINPROGRESS))
        return hw_fail(HAUL_EIO, "%m");
    nt_socket_tune_tcp(dial->fd, dial->conn->engine->timeout_ns);
    setsockopt(dial->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    /* The listener speaks first, so the socket turns readable however the attempt ends. */
    return hw_watch(dial->conn->engine, dial->fd, dial->conn);
}

static int on_greeting(struct tcp_dial *dial)
{
    struct nt_greeting greeting;

    if (!nt_greeting_decode(&dial->letter, &greeting) || greeting.agent_id != dial->conn->peer_id)
        return hw_fail(HAUL_EBLOB, "another agent listens there");
    dial->phase = TCP_DIAL_GREETED;
    return HAUL_PENDING;
}

int hw_tcp_dial_hello(struct tcp_dial *dial, uint64_t tag)
{
    const struct nt_link *link = hw_conn_link(dial->conn);
    struct nt_hello hello = {.version = NT_VERSION,
                             .purpose = NT_DATA,
                             .agent_id = dial->conn->engine->agent_id,
                             .link_id = link->id,
                             .received = dial->conn->engine->ops->wire_id,
                             .window = tag,
                             .identity = link->peer.identity};

    memcpy(hello.proof, link->peer.token, NT_TOKEN_SIZE);
    nt_hello_encode(&hello, &dial->letter);

    int status = nt_letter_send(dial->fd, &dial->letter, -1);

    dial->letter.length = 0;
    dial->phase = TCP_DIAL_WELCOME;
    return status ? status : HAUL_PENDING;
}

static int on_welcome(struct tcp_dial *dial)
{
    struct nt_welcome welcome;

    if (!nt_welcome_decode(&dial->letter, &welcome))
        return hw_fail(HAUL_EIO, "its handshake is malformed");
    if (welcome.status)
        return hw_fail(HAUL_EIO, "it refused: %.*s", (int)welcome.body_length,
                       (const char *)welcome.body);
    hw_unwatch(dial->conn->engine, dial->fd);
    return HAUL_OK;
}

int hw_tcp_dial_step(struct tcp_dial *dial)
{
    union nt_sockaddr peer;
    socklen_t length = sizeof(peer);

    if (dial->phase == TCP_DIAL_CONNECTING && !getpeername(dial->fd, &peer.any, &length))
        dial->phase = TCP_DIAL_GREETING;

    int status = nt_letter_receive(dial->fd, &dial->letter, NULL);

    if (status)
        return status;
    return dial->phase == TCP_DIAL_WELCOME ? on_welcome(dial) : on_greeting(dial);
}

void hw_tcp_dial_stop(struct tcp_dial *dial)
{
    if (dial->fd >= 0)
        hw_unwatch(dial->conn->engine, dial->fd);
    hw_fd_close(&dial->fd);
}
