/*
 * The staged lane: a byte stream each way, cut into eager active messages. The sender runs at most
 * the receiver's window ahead of what the receiver has consumed.
 */
#include "ucx_backend/ucx.h"

static struct ucx_conn *conn_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct ucx_conn, staged_lane);
}

static struct ucx_header header_of(const struct ucx_conn *conn)
{
    return (struct ucx_header){
        .cookie = conn->peer.cookie,
        .slot = conn->peer.slot,
        .offset = conn->pipe.sent,
        .consumed = conn->pipe.consumed,
    };
}

/* Notes that a message with header_of() and `length` bytes of payload is on its way. */
static void account(struct ucx_conn *conn, size_t length)
{
    conn->pipe.reported = conn->pipe.consumed;
    conn->pipe.sent += length;
    ucx_count(conn->worker->ucx, UCX_MESSAGES_SENT, 1);
}

static ucp_request_param_t eager(ucp_send_nbx_callback_t callback, void *arg)
{
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .flags = UCP_AM_SEND_FLAG_EAGER,
        .cb.send = callback,
        .user_data = arg,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
}

static void report_sent(void *request, ucs_status_t status, void *arg)
{
    struct ucx_conn *conn = arg;

    conn->pipe.reporting = false;
    hw_ucx_request_finished(conn, request, status);
    hw_ucx_pipe_report(conn, false);
}

void hw_ucx_pipe_report(struct ucx_conn *conn, bool first)
{
    struct ucx_pipe *pipe = &conn->pipe;
    ucp_request_param_t param = eager(report_sent, conn);
    bool due = first || pipe->consumed - pipe->reported >= conn->worker->ucx->window / 4;

    if (!due || pipe->reporting || conn->broken || conn->closed)
        return;
    /*
     * This makes UCX do its wireup now, while the peer's socket is idle. 1.13 aborts if it has to
     * queue its answer behind other bytes and the connection then breaks.
     */
    if (first)
        param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    pipe->report = header_of(conn);
    account(conn, 0);
    pipe->reporting = true;
    if (!hw_ucx_request_started(conn,
                                hw_ucx.ucp_am_send_nbx(conn->ep, UCX_MESSAGE_ID, &pipe->report,
                                                       sizeof(pipe->report), NULL, 0, &param)))
        pipe->reporting = false;
}

static struct ucx_chunk **find_sending(struct ucx_pipe *pipe, const struct ucx_chunk *chunk)
{
    for (int i = 0; i < UCX_SENDS; i++)
        if (pipe->sending[i] == chunk)
            return &pipe->sending[i];
    return NULL;
}

static void *reserve(struct hw_lane *lane, size_t *length)
{
    struct ucx_conn *conn = conn_of(lane);
    struct ucx_pipe *pipe = &conn->pipe;
    void *span = NULL;

    ucx_lock(conn->worker);
    *length = hw_min(pipe->peer_window - (pipe->sent - pipe->acknowledged), pipe->max_message);
    if (*length && !conn->broken && !conn->closed && find_sending(pipe, NULL)) {
        if (!pipe->filling)
            pipe->filling = hw_ucx_chunk_get(conn->worker);
        if (pipe->filling)
            span = pipe->filling->data;
        else
            hw_ucx_conn_set_error(conn, hw_no_memory("a staging buffer"));
    }
    ucx_unlock(conn->worker);
    return span;
}

static void chunk_sent(void *request, ucs_status_t status, void *arg)
{
    struct ucx_chunk *chunk = arg;
    struct ucx_conn *conn = chunk->sender;

    *find_sending(&conn->pipe, chunk) = NULL;
    hw_ucx_chunk_put(conn->worker, chunk);
    hw_ucx_request_finished(conn, request, status);
}

/*
 * Sends the bytes as a short message, which UCX hands straight to the socket, copying only what
 * that does not take. False if UCX would have to queue it.
 */
static bool send_at_once(struct ucx_conn *conn, const void *data, size_t length)
{
    ucp_request_param_t param = eager(NULL, NULL);
    struct ucx_header header = header_of(conn);

    if (!conn->transports.sockets)
        return false;
    param.op_attr_mask |= UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;

    ucs_status_ptr_t request = hw_ucx.ucp_am_send_nbx(conn->ep, UCX_MESSAGE_ID, &header,
                                                      sizeof(header), data, length, &param);

    if (UCS_PTR_STATUS(request) == UCS_ERR_NO_RESOURCE)
        return false;
    account(conn, length);
    hw_ucx_request_started(conn, request);
    return true;
}

/* True if UCX keeps the chunk until chunk_sent(). */
static bool send_chunk(struct ucx_conn *conn, struct ucx_chunk *chunk, size_t length)
{
    ucp_request_param_t param = eager(chunk_sent, chunk);
    const void *payload = chunk->data;
    size_t count = length;

    /* With its cache off, UCX would register the chunk anew for each message. */
    if (!conn->transports.sockets && !chunk->memh) {
        int status = hw_ucx_map(conn->worker->context, chunk->data, sizeof(chunk->data),
                                UCS_MEMORY_TYPE_HOST, &chunk->memh);

        if (status) {
            hw_ucx_conn_set_error(conn, status);
            return false;
        }
    }
    if (conn->transports.sockets) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        param.datatype = conn->worker->ucx->packed;
        chunk->end = length;
        payload = chunk;
        count = 1;
    } else {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        param.memh = chunk->memh;
    }
    chunk->sender = conn;
    chunk->header = header_of(conn);
    account(conn, length);
    return hw_ucx_request_started(
        conn, hw_ucx.ucp_am_send_nbx(conn->ep, UCX_MESSAGE_ID, &chunk->header,
                                     sizeof(chunk->header), payload, count, &param));
}

static void commit(struct hw_lane *lane, size_t length)
{
    struct ucx_conn *conn = conn_of(lane);
    struct ucx_chunk *chunk = conn->pipe.filling;

    ucx_lock(conn->worker);
    conn->pipe.filling = NULL;
    if (!conn->broken && !send_at_once(conn, chunk->data, length) &&
        send_chunk(conn, chunk, length))
        *find_sending(&conn->pipe, NULL) = chunk;
    else
        hw_ucx_chunk_put(conn->worker, chunk);
    ucx_unlock(conn->worker);
    hw_ucx_wake_peer(conn);
}

/*
 * Arrivals only append to a chunk, so these bytes hold still while core reads them without the
 * lock.
 */
static const void *peek(struct hw_lane *lane, size_t *length)
{
    struct ucx_conn *conn = conn_of(lane);

    if (conn->pipe.received == conn->pipe.consumed)
        return NULL;
    ucx_lock(conn->worker);
    const struct ucx_chunk *chunk = conn->pipe.head;
    const void *span = chunk->data + chunk->start;

    *length = chunk->end - chunk->start;
    ucx_unlock(conn->worker);
    return span;
}

static void consume(struct hw_lane *lane, size_t length)
{
    struct ucx_conn *conn = conn_of(lane);
    struct ucx_pipe *pipe = &conn->pipe;

    if (!length)
        return;
    ucx_lock(conn->worker);
    struct ucx_chunk *chunk = pipe->head;

    chunk->start += length;
    pipe->consumed += length;
    if (chunk->start == chunk->end) {
        pipe->head = chunk->next;
        if (!pipe->head)
            pipe->tail = NULL;
        hw_ucx_chunk_put(conn->worker, chunk);
    }
    hw_ucx_pipe_report(conn, false);

    bool reported = pipe->reported == pipe->consumed || pipe->reporting;

    ucx_unlock(conn->worker);
    if (reported)
        hw_ucx_wake_peer(conn);
}

const struct hw_pipe_ops hw_ucx_pipe_ops = {
    .reserve = reserve,
    .commit = commit,
    .peek = peek,
    .consume = consume,
};
