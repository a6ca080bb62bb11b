/* Borrows, uses and gives back the buffers of a window in GPU memory. */
#include <stdio.h>
#include <stdlib.h>

#include "plugin/base/text.h"
#include "plugin/gpu/gpu.h"
#include "verbs_backend/conn/conn.h"

#define LINGER (2 * HW_MS)
/* While other peers have all buffers: how often to ask, and how long before taking another lane. */
#define ASK_EVERY HW_MS
#define PATIENCE (250 * HW_MS)
#define REFUSED_FOR HW_SECOND

/* Core then sends the transfers another way. A shortage passes; a NIC that cannot do it stays. */
static int refuse(struct hv_conn *conn, int status)
{
    struct hv_window *window = &conn->window;
    bool passes = status == HAUL_ELIMIT || status == HAUL_ERESOURCE;

    snprintf(window->why, sizeof(window->why), "%s", hw_error());
    if (!conn->pipes[HV_GPU_PIPE].lane.refused)
        hw_log(passes ? HAUL_LOG_INFO : HAUL_LOG_WARN,
               "verbs: gpu-ring cannot be used with a peer, so GPU memory may pass through the "
               "host: %s",
               window->why);
    conn->pipes[HV_GPU_PIPE].lane.refused = window->why;
    window->refused_until = passes ? hw_now() + REFUSED_FOR : 0;
    return HAUL_ENOPATH;
}

static void say(struct hv_conn *conn, enum hv_message type, unsigned slot, uint32_t value)
{
    uint8_t buffer[6];
    struct hw_writer out = hv_message_on(type, buffer, sizeof(buffer));

    hw_put_int(&out, slot, 1);
    hw_put_int(&out, value, 4);
    hv_conn_send(conn, &out);
}

static void give_back(struct hv_conn *conn, struct hv_lease *lease)
{
    hv_buffer_put(conn->engine, &lease->buffer);
    hv_keys_free(lease->key.priv);
    lease->key = (struct hw_key){0};
    lease->state = HV_LEASE_NONE;
}

static void drop(struct hv_conn *conn, unsigned slot)
{
    if (conn->window.leases[slot].state == HV_LEASE_HELD)
        say(conn, HV_WINDOW_DROP, slot, 0);
    give_back(conn, &conn->window.leases[slot]);
}

static int wait_for_turn(struct hv_conn *conn, struct hv_lease *lease)
{
    int64_t now = hw_now();

    lease->retry_at = now + ASK_EVERY;
    return now - lease->since < PATIENCE ? HAUL_PENDING : refuse(conn, HAUL_ELIMIT);
}

static int borrow(struct hv_conn *conn, unsigned slot, int device, int peer_device)
{
    struct hv_lease *lease = &conn->window.leases[slot];

    if (lease->state == HV_LEASE_ASKED || (lease->retry_at && hw_now() < lease->retry_at))
        return HAUL_PENDING;
    lease->retry_at = 0;
    if (lease->device != device || lease->remote.device != peer_device)
        drop(conn, slot);
    if (lease->state == HV_LEASE_HELD)
        return HAUL_OK;
    lease->device = device;
    lease->remote.device = peer_device;

    int status =
        lease->buffer ? HAUL_OK : hv_buffer_get(conn->core, device, HV_WINDOW_SLOT, &lease->buffer);

    if (status)
        return status == HAUL_ELIMIT ? wait_for_turn(conn, lease) : refuse(conn, status);
    lease->state = HV_LEASE_OWN;
    status = lease->buffer->status;
    if (status < 0)
        return refuse(conn, hw_fail(status, "%s", lease->buffer->reason));
    if (!status) {
        lease->state = HV_LEASE_ASKED;
        say(conn, HV_WINDOW_ASK, slot, peer_device);
    }
    return HAUL_PENDING;
}

/* The request that core has in hand came after the slot's bytes were placed. */
static int get_at_target(struct hv_lease *lease, int device, uint64_t *address)
{
    if (lease->state != HV_LEASE_HELD || lease->buffer->device != device)
        return hw_fail(HAUL_EIO, "the peer has no window on GPU %d", device);
    *address = lease->buffer->address;
    return lease->buffer->mem->keys.flags & HV_KEY_NEEDS_FLUSH ? hw_gpu_rdma_flush(device)
                                                               : HAUL_OK;
}

static int slot_get(struct hw_lane *lane, unsigned slot, int device, int peer_device,
                    uint64_t *address)
{
    struct hv_conn *conn = hv_conn_of(lane);
    struct hv_lease *lease = &conn->window.leases[slot];

    if (!conn->core->initiator)
        return get_at_target(lease, device, address);
    if (!lease->in_use)
        lease->since = hw_now();
    lease->in_use = true;
    conn->window.active |= 1u << slot;

    int status = borrow(conn, slot, device, peer_device);

    if (!status)
        *address = lease->buffer->address;
    return status;
}

static void carried(struct hw_batch *batch, int status)
{
    struct hv_lease *lease = HW_CONTAINER(batch, struct hv_lease, batch);

    lease->carried = status ? refuse(lease->conn, HAUL_ENOPATH) : HAUL_OK;
}

static int slot_carry(struct hw_lane *lane, unsigned slot, uint64_t bytes, bool write)
{
    struct hv_conn *conn = hv_conn_of(lane);
    struct hv_lease *lease = &conn->window.leases[slot];

    if (!lease->carrying) {
        lease->conn = conn;
        lease->mem = lease->buffer->mem;
        lease->key_list = &lease->key;
        lease->extents[0] = &lease->buffer->mem->extent;
        lease->extents[1] = &lease->remote;
        lease->seg = (struct hw_seg){lease->buffer->address, lease->remote.address, bytes};
        lease->plan = (struct hw_plan){.segs = &lease->seg,
                                       .seg_count = 1,
                                       .segments = 1,
                                       .bytes = bytes,
                                       .local = &lease->extents[0],
                                       .remote = &lease->extents[1],
                                       .local_count = 1,
                                       .remote_count = 1};
        lease->batch = (struct hw_batch){.cursor = hw_cursor_start(&lease->plan),
                                         .segments = 1,
                                         .mems = &lease->mem,
                                         .keys = &lease->key_list,
                                         .write = write};
        lease->carried = HAUL_PENDING;
        hv_job_start(conn, &lease->batch, carried);
    }
    lease->carrying = lease->carried == HAUL_PENDING;
    return lease->carried < 0 ? hw_fail(lease->carried, "%s", conn->window.why) : lease->carried;
}

static void slot_put(struct hw_lane *lane, unsigned slot)
{
    struct hv_lease *lease = &hv_conn_of(lane)->window.leases[slot];

    lease->in_use = false;
    lease->since = hw_now();
}

const struct hw_slot_ops hv_slot_ops = {.get = slot_get, .carry = slot_carry, .put = slot_put};

/* With a failure's status, the reason is hw_error(). */
static void grant(struct hv_conn *conn, unsigned slot, int status)
{
    struct hv_lease *lease = &conn->window.leases[slot];
    uint8_t buffer[32 + 4 * HV_MAX_RAILS * (HV_WINDOW_SLOT / (64 * HW_KIB) + 1)];
    struct hw_writer out = hv_message_on(HV_WINDOW_GRANT, buffer, sizeof(buffer));

    hw_put_int(&out, slot, 1);
    hw_put_int(&out, (uint32_t)status, 4);
    if (status) {
        hw_put_text(&out, hw_error());
        give_back(conn, lease);
    } else {
        hw_put_int(&out, lease->buffer->address, 8);
        hv_keys_put(&out, lease->buffer->mem, conn->local_rails);
        lease->state = HV_LEASE_HELD;
    }
    hv_conn_send(conn, &out);
}

static int take_ask(struct hv_conn *conn, unsigned slot, uint32_t device)
{
    struct hv_lease *lease = &conn->window.leases[slot];

    if (lease->state != HV_LEASE_NONE || device > INT_MAX)
        return hv_malformed("request for a window");

    int status = hv_buffer_get(conn->core, (int)device, HV_WINDOW_SLOT, &lease->buffer);

    if (status) {
        grant(conn, slot, status);
    } else {
        lease->state = HV_LEASE_OWN;
        conn->window.active |= 1u << slot;
    }
    return HAUL_OK;
}

static int take_grant(struct hv_conn *conn, struct hv_lease *lease, int status,
                      struct hw_reader *in)
{
    struct hv_keys *keys;
    char text[256];
    char reason[sizeof(text)];

    if (lease->state != HV_LEASE_ASKED)
        return hv_malformed("window");
    if (status) {
        hw_text_clean(reason, sizeof(reason), text, hw_get_text(in, text));
        hw_set_error("at the peer: %s", reason);
        give_back(conn, lease);
        if (status == HAUL_ELIMIT)
            wait_for_turn(conn, lease);
        else
            refuse(conn, status);
        return HAUL_OK;
    }
    lease->remote.address = hw_get_int(in, 8);
    lease->remote.length = HV_WINDOW_SLOT;
    lease->remote.memory = HAUL_MEMORY_CUDA;
    status = hv_keys_get(in, lease->remote.address, HV_WINDOW_SLOT, conn->remote_count, &keys);
    if (status)
        return status;
    lease->key = (struct hw_key){.region = &lease->remote, .priv = keys};
    lease->state = HV_LEASE_HELD;
    return HAUL_OK;
}

int hv_window_message(struct hv_conn *conn, enum hv_message type, struct hw_reader *in)
{
    unsigned slot = hw_get_int(in, 1);
    uint32_t value = hw_get_int(in, 4);

    if (in->bad || slot >= HV_WINDOW_SLOTS || conn->core->initiator != (type == HV_WINDOW_GRANT))
        return hv_malformed("message about a window");

    struct hv_lease *lease = &conn->window.leases[slot];

    if (type == HV_WINDOW_ASK)
        return take_ask(conn, slot, value);
    if (type == HV_WINDOW_GRANT)
        return take_grant(conn, lease, hw_status_from_wire(value), in);
    if (lease->state != HV_LEASE_HELD)
        return hv_malformed("end of a window");
    give_back(conn, lease);
    return HAUL_OK;
}

static int64_t drop_time(const struct hv_lease *lease)
{
    return lease->in_use || lease->state == HV_LEASE_ASKED ? INT64_MAX : lease->since + LINGER;
}

bool hv_window_pump(struct hv_conn *conn)
{
    struct hv_window *window = &conn->window;
    unsigned before = window->active;

    if (window->refused_until && hw_now() >= window->refused_until) {
        conn->pipes[HV_GPU_PIPE].lane.refused = NULL;
        window->refused_until = 0;
    }
    for (unsigned left = before; left; left &= left - 1) {
        unsigned slot = __builtin_ctz(left);
        const struct hv_lease *lease = &window->leases[slot];

        if (conn->core->initiator ? hw_now() < drop_time(lease)
                                  : lease->buffer->status == HAUL_PENDING)
            continue;
        window->active &= ~(1u << slot);
        if (conn->core->initiator)
            drop(conn, slot);
        else
            grant(conn, slot, hw_fail(lease->buffer->status, "%s", lease->buffer->reason));
    }
    return window->active != before;
}

int64_t hv_window_due(const struct hv_conn *conn)
{
    const struct hv_window *window = &conn->window;
    uint64_t due = window->refused_until ? window->refused_until : INT64_MAX;

    for (unsigned slot = 0; conn->core->initiator && slot < HV_WINDOW_SLOTS; slot++) {
        const struct hv_lease *lease = &window->leases[slot];

        if (hv_has(window->active, slot))
            due =
                hw_min(due, lease->in_use && lease->retry_at ? lease->retry_at : drop_time(lease));
    }
    return (int64_t)due;
}

void hv_window_free(struct hv_conn *conn)
{
    for (unsigned slot = 0; slot < HV_WINDOW_SLOTS; slot++)
        give_back(conn, &conn->window.leases[slot]);
}
