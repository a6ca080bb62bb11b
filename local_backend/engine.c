/* The local engine's handshake, and the dispatch to its lanes. */
#include <stdlib.h>
#include <unistd.h>

#include "local_backend/local.h"
#include "local_backend/state.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"
#include "plugin/base/wire.h"
#include "plugin/engine/builtin.h"

/* The first byte of the greeting. Every other message starts with the index of its lane. */
#define HELLO 0xff

/* The order is part of the wire format. */
static const struct local_lane_ops *const lane_ops[] = {
    &local_ring_lane,     &local_map_lane,       &local_process_vm_lane,
    &local_cuda_ipc_lane, &local_cuda_ring_lane, &local_cuda_host_lane,
};

_Static_assert(HW_COUNT(lane_ops) <= HW_MAX_LANES, "a connection holds all lanes");

static const struct hw_option_def options[] = {
    {"local_copy_threads", HW_OPTION_NUMBER, "auto",
     "threads that help with large host copies on one machine; auto follows the CPU count", "auto",
     0, HW_MAX_WORKERS},
    {0},
};

static int engine_open(struct hw_engine *engine)
{
    struct local_engine *local = calloc(1, sizeof(*local));

    if (!local)
        return hw_no_memory("the local engine");

    int status = local_pid_guard_create(&local->guard);

    if (status) {
        free(local);
        return status;
    }
    local_threads_init(&local->threads,
                       (int)hw_option_number(engine->options, "local_copy_threads"));
    engine->priv = local;
    return HAUL_OK;
}

static void engine_close(struct hw_engine *engine)
{
    struct local_engine *local = engine->priv;

    local_threads_destroy(&local->threads);
    local_pid_guard_destroy(&local->guard);
    free(local);
}

static void describe(struct hw_engine *engine, const struct hw_facts *facts)
{
    struct local_engine *local = engine->priv;

    hw_fact(facts, "engine", "local", "copy_threads", "%u", local->threads.queue.max_threads);
}

static int send_hello(struct hw_conn *conn)
{
    const struct local_pid_guard *guard = &local_engine_of(conn)->guard;
    uint8_t data[32];
    struct hw_writer out = hw_writer_on(data, sizeof(data));

    hw_put_int(&out, HELLO, 1);
    hw_put_int(&out, hw_process_id(), 8);
    hw_put_int(&out, geteuid(), 4);
    hw_put_int(&out, guard->address, 8);
    hw_put_int(&out, guard->nonce, 8);
    return hw_conn_send(conn, &(struct hw_msg){.data = data, .length = out.used});
}

static int take_hello(struct hw_conn *conn, struct hw_reader *in)
{
    struct local_conn *local = conn->priv;
    int status = HAUL_OK;

    /* Check the PID from the kernel too: the peer's claim alone must not open our address space. */
    local->same_process = hw_get_int(in, 8) == hw_process_id() && conn->peer_pid == getpid();
    local->peer_uid = (uint32_t)hw_get_int(in, 4);
    local->peer_pid_guard.address = hw_get_int(in, 8);
    local->peer_pid_guard.nonce = hw_get_int(in, 8);
    if (in->bad)
        return hw_fail(HAUL_EIO, "the peer's local engine sent a short greeting");
    local->greeted = true;
    if (!conn->initiator)
        status = send_hello(conn);
    for (unsigned i = 0; !status && i < HW_COUNT(lane_ops); i++) {
        status = lane_ops[i]->open(conn, &conn->lanes[i]);
        conn->lane_count += !status;
    }
    if (!status)
        hw_conn_ready(conn);
    return status;
}

static int conn_open(struct hw_conn *conn)
{
    if (!conn->same_host)
        return hw_fail(HAUL_ENOPATH, "the peer is not connected through shared memory");
    conn->priv = calloc(1, sizeof(struct local_conn));
    if (!conn->priv)
        return hw_no_memory("a local connection");

    int status = conn->initiator ? send_hello(conn) : HAUL_OK;

    if (status) {
        free(conn->priv);
        conn->priv = NULL;
    }
    return status;
}

static int conn_message(struct hw_conn *conn, const struct hw_msg *message)
{
    struct hw_reader in = hw_reader_on(message->data, message->length);
    uint64_t tag = hw_get_int(&in, 1);
    struct hw_msg body = {in.data, in.left, message->fds, message->fd_count};

    if (in.bad || (tag == HELLO) == local_conn_of(conn)->greeted)
        return hw_fail(HAUL_EIO, "the peer's local engine sent a message out of turn");
    if (tag == HELLO)
        return take_hello(conn, &in);
    /* A later release may have more lanes and messages. */
    if (tag >= conn->lane_count || !lane_ops[tag]->message)
        return HAUL_OK;
    return lane_ops[tag]->message(conn->lanes[tag], &body);
}

static bool conn_progress(struct hw_conn *conn)
{
    bool worked = false;

    if (conn->lane_count < HW_COUNT(lane_ops))
        return false;
#pragma GCC unroll 8
    for (unsigned i = 0; i < HW_COUNT(lane_ops); i++)
        if (lane_ops[i]->progress)
            worked |= lane_ops[i]->progress(conn->lanes[i]);
    return worked;
}

static int64_t conn_arm(struct hw_conn *conn)
{
    int64_t sleep_ns = HW_SLEEP_FOREVER;

    for (unsigned i = 0; i < conn->lane_count; i++)
        if (lane_ops[i]->arm)
            sleep_ns = (int64_t)hw_min(sleep_ns, lane_ops[i]->arm(conn->lanes[i]));
    return sleep_ns;
}

static void conn_idle(struct hw_conn *conn)
{
    for (unsigned i = 0; i < conn->lane_count; i++)
        if (lane_ops[i]->idle)
            lane_ops[i]->idle(conn->lanes[i]);
}

static int conn_close(struct hw_conn *conn)
{
    struct local_conn *local = conn->priv;
    int status = HAUL_OK;

    for (unsigned i = 0; i < conn->lane_count; i++) {
        if (local->closed & 1u << i)
            continue;
        if (lane_ops[i]->close && lane_ops[i]->close(conn->lanes[i]) == HAUL_PENDING)
            status = HAUL_PENDING;
        else
            local->closed |= 1u << i;
    }
    return status;
}

static void conn_free(struct hw_conn *conn)
{
    for (unsigned i = conn->lane_count; i--;)
        lane_ops[i]->free(conn->lanes[i]);
    free(conn->priv);
}

const struct hw_engine_ops hw_local_engine = {
    .name = "local",
    .wire_id = 1,
    .options = options,
    .remedy = "check the process's limits on memory and mappings",
    .same_host_only = true,
    .open = engine_open,
    .close = engine_close,
    .describe = describe,
    .conn_open = conn_open,
    .conn_message = conn_message,
    .conn_progress = conn_progress,
    .conn_arm = conn_arm,
    .conn_idle = conn_idle,
    .conn_close = conn_close,
    .conn_free = conn_free,
};
