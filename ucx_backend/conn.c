/* A connection as core sees it: the start, the lanes and the end. */
#include <stdlib.h>

#include "notify/link.h"
#include "plugin/base/sys.h"
#include "ucx_backend/ucx.h"

#define WIREUP_GRACE HW_SECOND

/*
 * Shows core the two lanes. Their costs put the break-even near 2 KiB a block, where a work request
 * costs what a copy does.
 */
static void publish_lanes(struct ucx_conn *conn)
{
    struct hw_conn *core = conn->core;

    conn->rma_lane = (struct hw_lane){
        .name = "rma",
        .conn = core,
        .direct = &hw_ucx_rma_ops,
        .refused = *conn->transports.refusal ? conn->transports.refusal : NULL,
        .pairs = HW_ALL_PAIRS,
        .depth = UCX_DEPTH,
        .max_batch_bytes = 8 * HW_MIB,
        .max_batch_segments = 1024,
        .fixed_ns = 5000,
        .segment_ns = 300,
        .byte_ns = 0.04,
    };
    conn->staged_lane = (struct hw_lane){
        .name = "staged",
        .conn = core,
        .pipe = &hw_ucx_pipe_ops,
        .pairs = HW_ALL_PAIRS,
        .fixed_ns = conn->transports.sockets ? 30000 : 8000,
        .segment_ns = 20,
        .byte_ns = conn->transports.sockets ? 0.4 : 0.18,
    };
    if (!conn->rma_lane.refused)
        conn->worker->context->uses_rma = true;
    core->lanes[0] = &conn->rma_lane;
    core->lanes[1] = &conn->staged_lane;
    core->lane_count = 2;
    hw_conn_ready(core);
}

static int add_to_worker(struct ucx_conn *conn)
{
    int status = hw_ucx_check_descriptors(UCX_ENDPOINT_DESCRIPTORS);

    if (!status)
        status = hw_random(&conn->cookie, sizeof(conn->cookie));
    if (status)
        return status;
    ucx_lock(conn->worker);
    hw_ucx_slot_take(conn);
    ucx_unlock(conn->worker);
    return HAUL_OK;
}

/* The network is read anew each time, since links come up late and addresses change. */
static int find_worker(struct ucx_conn *conn)
{
    struct hw_conn *core = conn->core;
    struct ucx_engine *ucx = core->engine->priv;
    struct ucx_context *context;
    struct ucx_devices devices;
    bool tcp = ucx->may_use_tcp[core->initiator] ||
               (ucx->may_use_tcp[false] && hw_conn_peer_lacks(core, "tcp"));
    int status = hw_ucx_devices_choose(
        core->engine->options, core->same_host ? NULL : &hw_conn_link(core)->own, tcp, &devices);

    if (!status && !devices.list[0])
        status = hw_fail(HAUL_ENOPATH, "none of the devices that UCX may use is up");
    if (!status)
        status = hw_ucx_context_get(ucx, &devices, &context);
    return status ? status : hw_ucx_worker_get(context, core->initiator, &conn->worker);
}

int hw_ucx_conn_open(struct hw_conn *core)
{
    struct ucx_conn *conn = calloc(1, sizeof(*conn));

    if (!conn)
        return hw_no_memory("a UCX connection");
    conn->core = core;
    conn->probe.fd = -1;

    int status = find_worker(conn);

    if (!status)
        status = add_to_worker(conn);
    if (status) {
        free(conn);
        return status;
    }
    core->priv = conn;
    status = core->initiator ? hw_ucx_hello_send(conn) : HAUL_OK;
    if (status)
        hw_ucx_conn_free(core);
    return status;
}

/* The target is ready as soon as it has answered. */
static int after_handshake_step(struct ucx_conn *conn, int status)
{
    if (!status && conn->ep && !conn->core->initiator && !conn->core->lane_count)
        publish_lanes(conn);
    hw_conn_wake(conn->core);
    return status;
}

int hw_ucx_conn_message(struct hw_conn *core, const struct hw_msg *message)
{
    struct hw_reader in = hw_reader_on(message->data, message->length);

    return after_handshake_step(core->priv, hw_ucx_hello_take(core->priv, &in));
}

static bool step_probe(struct ucx_conn *conn)
{
    int status = hw_ucx_hello_step(conn);

    if (status == HAUL_PENDING)
        return false;
    if (after_handshake_step(conn, status))
        hw_conn_fail(conn->core, status);
    return true;
}

/* Publishes the lanes once the first message has left, which shows that UCX's wireup is done. */
static bool finish_opening(struct ucx_conn *conn)
{
    ucx_lock(conn->worker);
    bool wired = conn->ep && !conn->requests && !conn->broken;

    ucx_unlock(conn->worker);
    if (wired)
        publish_lanes(conn);
    return wired;
}

bool hw_ucx_conn_progress(struct hw_conn *core)
{
    struct ucx_conn *conn = core->priv;

    if (conn->probe.fd >= 0)
        return step_probe(conn);
    if (!conn->broken && !core->lane_count)
        return core->initiator && finish_opening(conn);
    if (!conn->broken)
        return conn->inflight_count && hw_ucx_rma_progress(conn);
    if (conn->reported)
        return false;
    conn->reported = true;
    hw_conn_fail(core, hw_fail(conn->status, "%s", conn->error));
    return true;
}

int64_t hw_ucx_conn_arm(struct hw_conn *core)
{
    struct ucx_conn *conn = core->priv;

    if (conn->probe.fd >= 0) {
        int64_t left = conn->probe.deadline - hw_now();

        return left > 0 ? left : 0;
    }
    if (conn->broken)
        return conn->reported ? HW_SLEEP_FOREVER : 0;
    if (!conn->inflight_count)
        return HW_SLEEP_FOREVER;
    ucx_lock(conn->worker);
    bool ready = hw_ucx_rma_ready(conn);

    ucx_unlock(conn->worker);
    return ready ? 0 : HW_SLEEP_FOREVER;
}

void hw_ucx_conn_idle(struct hw_conn *core)
{
    struct ucx_conn *conn = core->priv;

    ucx_lock(conn->worker);
    hw_ucx_chunk_put(conn->worker, conn->pipe.filling);
    conn->pipe.filling = NULL;
    hw_ucx_chunk_trim(conn->worker);
    ucx_unlock(conn->worker);
}

/* Only puts and gets touch the user's memory, and only a forced close stops them. */
int hw_ucx_conn_close(struct hw_conn *core)
{
    struct ucx_conn *conn = core->priv;

    hw_ucx_probe_stop(conn);
    ucx_lock(conn->worker);
    conn->closed = true;
    if (conn->inflight_count) {
        hw_ucx_endpoint_close(conn, true);
        hw_ucx.ucp_worker_progress(conn->worker->handle);
    }

    bool busy = hw_ucx_rma_busy(conn);

    ucx_unlock(conn->worker);
    return busy ? HAUL_PENDING : HAUL_OK;
}

void hw_ucx_conn_free(struct hw_conn *core)
{
    struct ucx_conn *conn = core->priv;
    struct ucx_worker *worker = conn->worker;

    ucx_lock(worker);
    conn->closed = true;
    conn->core = NULL;
    hw_ucx_receive_clear(conn);
    /* If the initiator's wireup came after our close, UCX would keep a socket for it for good. */
    if (conn->transports.sockets && !core->initiator)
        conn->held_until = hw_now() + WIREUP_GRACE;
    if (!conn->transports.sockets)
        hw_ucx_endpoint_close(conn, true);
    hw_ucx_retire(conn);
    worker->needs_poll = true;
    hw_ucx_reap(worker);
    hw_ucx_worker_signal(worker);
    ucx_unlock(worker);
    core->priv = NULL;
}
