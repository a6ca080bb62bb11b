/*
 * Tries an address with a socket of our own before UCX may dial it. Over TCP both ends dial, and
 * UCX 1.13 aborts the process if that is refused. Its listener drops a caller that says nothing.
 */
#include <errno.h>
#include <poll.h>

#include "notify/socket.h"
#include "plugin/base/sys.h"
#include "ucx_backend/ucx.h"

/* Enough for TCP to send its first packet again. */
#define CONNECT_TIMEOUT (1500 * HW_MS)

void hw_ucx_probe_stop(struct ucx_conn *conn)
{
    if (conn->probe.fd >= 0)
        hw_unwatch(conn->core->engine, conn->probe.fd);
    hw_fd_close(&conn->probe.fd);
}

static int give_up(struct ucx_conn *conn, int error)
{
    char text[NT_ADDRESS_TEXT];

    hw_ucx_probe_stop(conn);
    nt_address_text(&conn->probe.to, text);
    errno = error;
    return hw_fail(HAUL_ENOPATH,
                   "UCX needs both hosts to reach each other, and the %s cannot call %s: %m; the "
                   "tcp engine needs only the link's port",
                   conn->core->initiator ? "initiator" : "target", text);
}

int hw_ucx_probe_start(struct ucx_conn *conn, const struct nt_address *to)
{
    struct ucx_probe *probe = &conn->probe;
    union nt_sockaddr socket;
    socklen_t length = nt_address_to_socket(to, &socket);

    hw_ucx_probe_stop(conn);
    probe->to = *to;
    probe->deadline = hw_now() + (int64_t)hw_min(CONNECT_TIMEOUT, conn->core->engine->timeout_ns);
    probe->fd = nt_socket(socket.any.sa_family);
    if (probe->fd < 0 || (connect(probe->fd, &socket.any, length) && errno != EINPROGRESS))
        return give_up(conn, errno);
    return hw_watch_for(conn->core, probe->fd, POLLOUT);
}

int hw_ucx_probe_step(struct ucx_conn *conn)
{
    struct pollfd watch = {conn->probe.fd, POLLOUT};
    int error = ETIMEDOUT;
    socklen_t length = sizeof(error);

    if (poll(&watch, 1, 0) > 0)
        getsockopt(watch.fd, SOL_SOCKET, SO_ERROR, &error, &length);
    else if (hw_now() < conn->probe.deadline)
        return HAUL_PENDING;
    hw_ucx_probe_stop(conn);
    return error ? give_up(conn, error) : HAUL_OK;
}
