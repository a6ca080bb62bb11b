/*
 * The rma lane: a put or a get for each segment, where a NIC does them. A flush shows only that the
 * far NIC has acknowledged the puts, so a batch of writes ends by reading one byte back: a read
 * cannot pass them on the way to memory.
 */
#include <string.h>

#include "ucx_backend/ucx.h"

#define OPERATIONS_PER_CALL 64
#define MAX_REQUESTS 256 /* the most that we let UCX queue for one connection */

static struct ucx_conn *conn_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct ucx_conn, rma_lane);
}

/* A packed key begins with the map of the memory domains that registered the region. */
static int check_domains(const void *key, size_t length, uint64_t needed)
{
    uint64_t domains = 0;

    if (length > sizeof(domains))
        memcpy(&domains, key, sizeof(domains));
    if ((domains & needed) != needed)
        return hw_fail(HAUL_ENOPATH, "UCX did not register the memory with the NIC (for GPU "
                                     "memory, that needs dma-buf or nvidia-peermem)");
    return HAUL_OK;
}

static int key_export(struct hw_lane *lane, const struct hw_extent *region, void *priv,
                      struct hw_msg *out)
{
    const struct ucx_registration *own;
    int status = hw_ucx_mem_get(priv, conn_of(lane)->worker->context, &own);

    if (!status)
        *out = (struct hw_msg){.data = own->key, .length = own->key_length};
    return status;
}

static int key_import(struct hw_key *key, const struct hw_msg *in)
{
    struct ucx_conn *conn = conn_of(key->lane);
    int status = check_domains(in->data, in->length, conn->transports.remote_mds);
    ucp_rkey_h rkey;

    if (status)
        return status;
    ucx_lock(conn->worker);
    ucs_status_t error = conn->ep && !conn->broken
                             ? hw_ucx.ucp_ep_rkey_unpack(conn->ep, in->data, &rkey)
                             : UCS_ERR_NOT_CONNECTED;

    ucx_unlock(conn->worker);
    if (error)
        return hw_ucx_fail(HAUL_EIO, "unpack the peer's key", error);
    key->priv = rkey;
    return HAUL_OK;
}

static void key_close(struct hw_key *key)
{
    struct ucx_worker *worker = conn_of(key->lane)->worker;

    ucx_lock(worker);
    hw_ucx.ucp_rkey_destroy(key->priv);
    ucx_unlock(worker);
}

static int check_local(struct hw_lane *lane, const struct hw_extent *local, void *priv)
{
    const struct ucx_conn *conn = conn_of(lane);
    const struct ucx_registration *own;
    int status = hw_ucx_mem_get(priv, conn->worker->context, &own);

    return status ? status : check_domains(own->key, own->key_length, conn->transports.local_mds);
}

static struct ucx_inflight *inflight_at(struct ucx_conn *conn, unsigned index)
{
    return &conn->inflight[(conn->first_inflight + index) % UCX_DEPTH];
}

static void post(struct hw_lane *lane, struct hw_batch *batch)
{
    struct ucx_conn *conn = conn_of(lane);

    *inflight_at(conn, conn->inflight_count++) = (struct ucx_inflight){
        .conn = conn,
        .batch = batch,
        .stage = UCX_ISSUE,
        .cursor = batch->cursor,
    };
    hw_conn_wake(conn->core);
}

static void completed(void *request, ucs_status_t status, void *arg)
{
    struct ucx_inflight *inflight = arg;

    inflight->requests--;
    inflight->conn->moved = true;
    hw_ucx_request_finished(inflight->conn, request, status);
}

static ucp_request_param_t param_for(struct ucx_inflight *inflight)
{
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = completed,
        .user_data = inflight,
    };
}

static void count_request(struct ucx_inflight *inflight, ucs_status_ptr_t request)
{
    inflight->requests += hw_ucx_request_started(inflight->conn, request);
}

static void issue(struct ucx_inflight *inflight, const struct hw_seg *seg)
{
    struct ucx_mem *mem = inflight->batch->mems[seg->local_index];
    ucp_rkey_h rkey = inflight->batch->keys[seg->remote_index]->priv;
    ucp_request_param_t param = param_for(inflight);
    void *local = hw_pointer(seg->local);
    ucp_ep_h ep = inflight->conn->ep;

    param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    param.memh = hw_ucx_mem_find(mem, inflight->conn->worker->context)->memh;
    param.memory_type = mem->type;
    count_request(inflight,
                  inflight->batch->write
                      ? hw_ucx.ucp_put_nbx(ep, local, seg->length, seg->remote, rkey, &param)
                      : hw_ucx.ucp_get_nbx(ep, local, seg->length, seg->remote, rkey, &param));
    ucx_count(inflight->conn->worker->ucx, UCX_RMA_OPERATIONS, 1);
}

static void flush(struct ucx_inflight *inflight)
{
    ucp_request_param_t param = param_for(inflight);

    count_request(inflight, hw_ucx.ucp_ep_flush_nbx(inflight->conn->ep, &param));
    ucx_count(inflight->conn->worker->ucx, UCX_RMA_FLUSHES, 1);
}

static void read_back(struct ucx_inflight *inflight)
{
    ucp_rkey_h rkey = inflight->batch->keys[inflight->last.remote_index]->priv;
    ucp_request_param_t param = param_for(inflight);

    param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    param.memory_type = UCS_MEMORY_TYPE_HOST;
    count_request(inflight, hw_ucx.ucp_get_nbx(inflight->conn->ep, &inflight->read_back, 1,
                                               inflight->last.remote, rkey, &param));
}

static bool can_step(const struct ucx_inflight *inflight)
{
    if (inflight->stage == UCX_ISSUE)
        return inflight->batch->aborted || !inflight->cursor.left ||
               inflight->conn->requests < MAX_REQUESTS;
    return inflight->stage == UCX_FLUSH && !inflight->requests;
}

/* Nothing cancels a put or a get, so an aborted batch issues no more and drains. */
static void step(struct ucx_inflight *inflight)
{
    if (inflight->stage == UCX_FLUSH) {
        inflight->stage = UCX_FINISH;
        read_back(inflight);
    } else if (!inflight->batch->aborted &&
               hw_cursor_next(&inflight->cursor, UINT64_MAX, &inflight->last)) {
        issue(inflight, &inflight->last);
    } else if (inflight->batch->write && inflight->last.length) {
        inflight->stage = UCX_FLUSH;
        flush(inflight);
    } else {
        inflight->stage = UCX_FINISH;
    }
}

static bool first_is_done(struct ucx_conn *conn)
{
    const struct ucx_inflight *inflight = inflight_at(conn, 0);

    return conn->inflight_count && !conn->broken && inflight->stage == UCX_FINISH &&
           !inflight->requests;
}

bool hw_ucx_rma_progress(struct ucx_conn *conn)
{
    struct ucx_inflight done[UCX_DEPTH];
    unsigned steps = 0;
    unsigned count = 0;

    ucx_lock(conn->worker);
    for (unsigned i = 0; i < conn->inflight_count; i++)
        for (; steps < OPERATIONS_PER_CALL && !conn->broken && can_step(inflight_at(conn, i));
             steps++)
            step(inflight_at(conn, i));
    for (; first_is_done(conn); conn->inflight_count--) {
        done[count++] = *inflight_at(conn, 0);
        conn->first_inflight++;
    }

    bool moved = conn->moved;

    conn->moved = false;
    ucx_unlock(conn->worker);
    if (moved)
        hw_conn_moved(conn->core);
    for (unsigned i = 0; i < count; i++)
        hw_batch_done(done[i].batch, done[i].cursor.left
                                         ? hw_fail(HAUL_ECANCELED, "the transfer was cancelled")
                                         : HAUL_OK);
    return steps || count;
}

bool hw_ucx_rma_ready(struct ucx_conn *conn)
{
    for (unsigned i = 0; i < conn->inflight_count; i++)
        if (can_step(inflight_at(conn, i)))
            return true;
    return first_is_done(conn);
}

bool hw_ucx_rma_busy(struct ucx_conn *conn)
{
    for (unsigned i = 0; i < conn->inflight_count; i++)
        if (inflight_at(conn, i)->requests)
            return true;
    return false;
}

const struct hw_direct_ops hw_ucx_rma_ops = {
    .key_export = key_export,
    .key_import = key_import,
    .key_close = key_close,
    .check_local = check_local,
    .post = post,
};
