/*
 * What the two ends of a connection say over the link, up to its endpoints:
 *
 *     initiator                       target
 *       hello  ───────────────────►
 *              ◄───────────────────  try me      only if UCX would dial over TCP:
 *     reached  ───────────────────►              each end probes the other's listener
 *              ◄───────────────────  hello       the target's endpoint exists
 */
#include <stdlib.h>

#include "plugin/base/wire.h"
#include "ucx_backend/options.h"
#include "ucx_backend/ucx.h"

#define HELLO_SIZE 56 /* without the worker's address */
#define HAS_RDMA 1

static void put_listener(struct hw_writer *out, const struct ucx_worker *worker)
{
    hw_put(out, &worker->listener.ip, sizeof(worker->listener.ip));
    hw_put_int(out, worker->listener.port, 2);
}

static struct nt_address get_listener(struct hw_reader *in)
{
    struct nt_address address = {0};

    hw_get(in, &address.ip, sizeof(address.ip));
    address.port = (uint16_t)hw_get_int(in, 2);
    return address;
}

static int send_message(struct ucx_conn *conn, enum ucx_kind kind)
{
    uint8_t bytes[32];
    struct hw_writer out = hw_writer_on(bytes, sizeof(bytes));

    hw_put_int(&out, kind, 1);
    if (kind == UCX_TRY_ME)
        put_listener(&out, conn->worker);
    return hw_conn_send(conn->core, &(struct hw_msg){.data = bytes, .length = out.used});
}

int hw_ucx_hello_send(struct ucx_conn *conn)
{
    const struct ucx_worker *worker = conn->worker;
    size_t size = HELLO_SIZE + worker->address_length;
    struct hw_writer out = hw_writer_on(malloc(size), size);

    if (!out.data)
        return hw_no_memory("a UCX address");
    hw_put_int(&out, UCX_HELLO, 1);
    hw_put_int(&out, conn->cookie, 8);
    hw_put_int(&out, conn->slot, 4);
    hw_put_int(&out, worker->context->max_message, 4);
    hw_put_int(&out, worker->ucx->window, 8);
    hw_put_int(&out, conn->serial, 8);
    hw_put_int(&out, worker->address_length, 4);
    hw_put(&out, worker->address, worker->address_length);
    hw_put_int(&out, worker->context->has_rdma ? HAS_RDMA : 0, 1);
    put_listener(&out, worker);

    int status = hw_conn_send(conn->core, &(struct hw_msg){.data = out.data, .length = size});

    free(out.data);
    return status;
}

/*
 * Creates the endpoint. With `observed`, it fails if UCX would dial beyond loopback, and stores
 * that address.
 */
static int make_endpoint(struct ucx_conn *conn, struct nt_address *observed)
{
    struct ucx_worker *worker = conn->worker;

    if (hw_ucx_sockets_watch(observed))
        return HAUL_ERESOURCE;
    ucx_lock(worker);
    int status = hw_ucx_endpoint_open(conn);

    hw_ucx_sockets_watch(NULL);
    if (!status)
        status = hw_ucx_transports_find(conn->ep, &conn->transports);
    if (!status && conn->core->initiator)
        hw_ucx_pipe_report(conn, true);
    worker->needs_poll = true;
    worker->eventless |= conn->transports.eventless;
    ucx_unlock(worker);
    return status;
}

/* Target: makes its endpoint, and answers, if no probe is under way at either end. */
static int answer(struct ucx_conn *conn)
{
    if (conn->probe.fd >= 0 || conn->peer.probes)
        return HAUL_OK;

    int status = conn->ep ? HAUL_OK : make_endpoint(conn, NULL);

    return status ? status : hw_ucx_hello_send(conn);
}

/*
 * Target: has each end test the other's listener, if UCX would dial it. When both hosts have RDMA,
 * only creating an endpoint shows whether it would.
 */
static int look_before_dialling(struct ucx_conn *conn, bool has_rdma, struct nt_address listener)
{
    struct ucx_worker *worker = conn->worker;
    struct nt_address observed = {0};
    int status;

    if (conn->core->same_host || !worker->listener.port)
        return HAUL_OK;
    if (has_rdma && worker->context->has_rdma) {
        status = make_endpoint(conn, &observed);
        if (conn->ep || !observed.port)
            return status;
        listener = observed;
    }
    if (!listener.port)
        return HAUL_OK;
    status = hw_ucx_probe_start(conn, &listener);
    conn->peer.probes = true;
    return status ? status : send_message(conn, UCX_TRY_ME);
}

static int on_hello(struct ucx_conn *conn, struct hw_reader *in)
{
    struct ucx_pipe *pipe = &conn->pipe;
    struct ucx_peer *peer = &conn->peer;

    if (peer->address)
        return hw_fail(HAUL_EIO, "the peer sent its UCX address twice");
    peer->cookie = hw_get_int(in, 8);
    peer->slot = (uint32_t)hw_get_int(in, 4);
    pipe->max_message = hw_min(hw_get_int(in, 4), conn->worker->context->max_message);
    pipe->peer_window = hw_get_int(in, 8);
    conn->serial = hw_get_int(in, 8);
    peer->address_length = hw_get_int(in, 4);

    const void *address = hw_take(in, peer->address_length);
    bool has_rdma = hw_get_int(in, 1) & HAS_RDMA;
    struct nt_address listener = get_listener(in);

    if (in->bad || !peer->address_length || pipe->max_message < UCX_MIN_MESSAGE ||
        pipe->peer_window < UCX_MIN_WINDOW)
        return hw_fail(HAUL_EIO, "the peer's UCX hello is damaged");
    peer->address = malloc(peer->address_length);
    if (!peer->address)
        return hw_no_memory("a UCX address");
    memcpy(peer->address, address, peer->address_length);
    if (conn->core->initiator)
        return make_endpoint(conn, NULL);

    int status = look_before_dialling(conn, has_rdma, listener);

    return status ? status : answer(conn);
}

int hw_ucx_hello_take(struct ucx_conn *conn, struct hw_reader *in)
{
    uint64_t kind = hw_get_int(in, 1);

    if (kind == UCX_HELLO)
        return on_hello(conn, in);
    if (kind == UCX_TRY_ME && conn->core->initiator && !conn->ep) {
        struct nt_address listener = get_listener(in);

        return in->bad ? hw_fail(HAUL_EIO, "the peer's UCX listener is damaged")
                       : hw_ucx_probe_start(conn, &listener);
    }
    if (kind == UCX_REACHED && conn->peer.probes) {
        conn->peer.probes = false;
        return answer(conn);
    }
    if (kind == UCX_WAKE)
        hw_ucx_on_wake(conn->worker);
    return HAUL_OK; /* other kinds belong to later releases */
}

int hw_ucx_hello_step(struct ucx_conn *conn)
{
    int status = hw_ucx_probe_step(conn);

    return status ? status : conn->core->initiator ? send_message(conn, UCX_REACHED) : answer(conn);
}
