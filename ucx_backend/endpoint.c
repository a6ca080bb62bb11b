/* Opens and closes a connection's UCP endpoint, and counts the requests that UCX has in hand. */
#include <stdio.h>
#include <stdlib.h>

#include "ucx_backend/ucx.h"

/* How many handshakes in a row an initiator may have abandoned. */
#define MAX_SKIPPED 1024

static void wake(struct ucx_conn *conn)
{
    if (conn->core && !conn->closed)
        hw_conn_wake(conn->core);
}

void hw_ucx_conn_set_error(struct ucx_conn *conn, int status)
{
    if (conn->broken)
        return;
    conn->status = status;
    snprintf(conn->error, sizeof(conn->error), "%s", hw_error());
    conn->broken = true;
    wake(conn);
}

static void fail(struct ucx_conn *conn, ucs_status_t error)
{
    if (!conn->broken && !conn->closed)
        ucx_count(conn->worker->ucx, UCX_ENDPOINT_ERRORS, 1);
    hw_ucx_conn_set_error(conn, hw_ucx_fail(HAUL_EIO, "keep the connection", error));
}

static void endpoint_failed(void *arg, ucp_ep_h ep, ucs_status_t error)
{
    struct ucx_conn *conn = arg;

    conn->endpoint_failed = true;
    ucx_reap_at(conn, 0);
    fail(conn, error);
}

void hw_ucx_worker_signal(struct ucx_worker *worker)
{
    if (worker->armed)
        hw_ucx.ucp_worker_signal(worker->handle);
    worker->armed = false;
}

bool hw_ucx_request_started(struct ucx_conn *conn, ucs_status_ptr_t request)
{
    atomic_store_explicit(&conn->worker->needs_poll, true, memory_order_relaxed);
    if (UCS_PTR_IS_ERR(request))
        fail(conn, UCS_PTR_STATUS(request));
    if (!UCS_PTR_IS_PTR(request))
        return false;
    conn->requests++;
    conn->worker->requests += !conn->retired;
    hw_ucx_worker_signal(conn->worker);
    return true;
}

void hw_ucx_request_finished(struct ucx_conn *conn, void *request, ucs_status_t status)
{
    hw_ucx.ucp_request_free(request);
    conn->requests--;
    conn->worker->requests -= !conn->retired;
    ucx_reap_at(conn, 0);
    if (status)
        fail(conn, status);
    wake(conn);
}

void hw_ucx_slot_take(struct ucx_conn *conn)
{
    do
        conn->slot = conn->worker->next_slot++;
    while (!hw_index_add(&conn->worker->conns, &conn->in_worker, conn->slot, 0));
}

/* A peer may have several workers, and UCX counts for each. */
static struct ucx_ep_count *ep_count_of(const struct ucx_conn *conn)
{
    struct hw_index *ep_counts = &conn->worker->ep_counts;
    const uint8_t *address = conn->peer.address;
    uint64_t hash = 0;

    for (size_t i = 0; i < conn->peer.address_length; i++)
        hash = hash * 1000003 + address[i];

    struct ucx_ep_count *count = HW_INDEX_OWNER(hw_index_find(ep_counts, conn->core->peer_id, hash),
                                                struct ucx_ep_count, node);

    if (!count && (count = calloc(1, sizeof(*count))))
        hw_index_add(ep_counts, &count->node, conn->core->peer_id, hash);
    return count;
}

static int create(struct ucx_conn *conn, struct ucx_ep_count *count)
{
    const ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = conn->peer.address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {endpoint_failed, conn},
    };
    ucp_ep_h ep;
    ucs_status_t error = hw_ucx.ucp_ep_create(conn->worker->handle, &params, &ep);

    count->endpoints++;
    hw_ucx_worker_signal(conn->worker);
    if (error)
        return hw_ucx_fail(error == UCS_ERR_UNREACHABLE ? HAUL_ENOPATH : HAUL_EIO, "reach the peer",
                           error);
    conn->ep = ep;
    return HAUL_OK;
}

/*
 * UCX pairs the nth endpoint that one worker makes to another with the nth that comes back. So the
 * target makes its own first, and reports in `serial` how many it had made before. An initiator
 * that left a handshake early is behind that count, and catches up by making and closing endpoints.
 */
int hw_ucx_endpoint_open(struct ucx_conn *conn)
{
    struct ucx_ep_count *count = ep_count_of(conn);

    if (!count)
        return hw_no_memory("UCX peers");
    for (int skipped = 0; count->endpoints < conn->serial && skipped < MAX_SKIPPED; skipped++) {
        int status = create(conn, count);

        if (status)
            return status;
        hw_ucx_endpoint_close(conn, true);
    }
    conn->serial = count->endpoints;
    ucx_count(conn->worker->ucx, UCX_ENDPOINTS, 1);
    return create(conn, count);
}

static void flushed(void *request, ucs_status_t status, void *arg)
{
    hw_ucx_request_finished(arg, request, status);
}

/*
 * Closing a TCP endpoint in mid-message leaves UCX polling a socket that it will never finish
 * writing, and closing one whose socket is full blocks. So it is flushed first, for however long a
 * frozen peer takes, and hw_ucx_reap() closes it. It holds nothing but our own chunks.
 */
void hw_ucx_endpoint_close(struct ucx_conn *conn, bool force)
{
    const ucp_request_param_t flush = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = flushed,
        .user_data = conn,
    };
    const ucp_request_param_t close = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
        .flags = UCP_EP_CLOSE_FLAG_FORCE,
    };

    if (!conn->ep)
        return;
    if (!force && hw_ucx_request_started(conn, hw_ucx.ucp_ep_flush_nbx(conn->ep, &flush)))
        return;

    ucs_status_ptr_t request = hw_ucx.ucp_ep_close_nbx(conn->ep, &close);

    if (UCS_PTR_IS_PTR(request))
        hw_ucx.ucp_request_free(request);
    conn->ep = NULL;
    hw_ucx_worker_signal(conn->worker);
}
