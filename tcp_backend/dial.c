/* Connects to the target's port, and shakes hands under the connection's ticket. */
#include "tcp_backend/dial.h"

#include <errno.h>
#include <poll.h>

#include "notify/link.h"
#include "notify/socket.h"
#include "notify/ticket.h"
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
    dial->fd = nt_socket(to.any.sa_family);
    if (dial->fd < 0 && (errno == EMFILE || errno == ENFILE))
        return hw_fail(HAUL_ERESOURCE, "no descriptor for a connection (RLIMIT_NOFILE): %m");
    if (dial->fd < 0 || (dial->rail && bind_to(dial->fd, dial->rail)) ||
        (connect(dial->fd, &to.any, length) && errno != EINPROGRESS))
        return hw_fail(HAUL_EIO, "%m");
    nt_socket_tune_tcp(dial->fd, dial->conn->engine->timeout_ns);
    setsockopt(dial->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    return hw_watch_for(dial->conn, dial->fd, POLLOUT);
}

static int send_opening(struct tcp_dial *dial)
{
    struct nt_opening opening = {NT_DATA, true, dial->conn->peer_id,
                                 nt_ticket_identity(dial->ticket)};
    int error = nt_socket_connect_result(dial->fd);

    if (error == EINPROGRESS)
        return HAUL_PENDING;
    errno = error;
    if (error)
        return hw_fail(HAUL_EIO, "%m");
    dial->phase = TCP_DIAL_GREETING;

    int status = nt_client_send_opening(&dial->client, dial->fd, &opening, dial->ticket->token,
                                        NT_TOKEN_SIZE);

    if (!status)
        status = hw_watch_for(dial->conn, dial->fd, POLLIN);
    return status ? status : HAUL_PENDING;
}

int hw_tcp_dial_hello(struct tcp_dial *dial, uint64_t tag)
{
    struct nt_hello hello = {.agent_id = dial->conn->engine->agent_id,
                             .link_id = hw_conn_link(dial->conn)->id,
                             .engine = dial->conn->engine->ops->wire_id,
                             .tag = tag};
    int status = nt_client_send_hello(&dial->client, dial->fd, &hello);

    dial->phase = TCP_DIAL_WELCOME;
    return status ? status : HAUL_PENDING;
}

int hw_tcp_dial_step(struct tcp_dial *dial)
{
    struct nt_welcome welcome;

    if (dial->phase == TCP_DIAL_CONNECTING)
        return send_opening(dial);

    bool greeted = dial->phase == TCP_DIAL_WELCOME;
    int status = greeted ? nt_client_receive_welcome(&dial->client, dial->fd, &welcome, NULL)
                         : nt_client_receive_greeting(&dial->client, dial->fd);

    if (status)
        return dial->client.refused ? HAUL_EIO : status;
    if (greeted)
        hw_unwatch(dial->conn->engine, dial->fd);
    else
        dial->phase = TCP_DIAL_GREETED;
    return greeted ? HAUL_OK : HAUL_PENDING;
}

void hw_tcp_dial_stop(struct tcp_dial *dial)
{
    if (dial->fd >= 0)
        hw_unwatch(dial->conn->engine, dial->fd);
    hw_fd_close(&dial->fd);
    nt_client_end(&dial->client);
}
