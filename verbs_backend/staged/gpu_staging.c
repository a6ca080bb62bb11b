/* Acquires, uses and releases the slots of a staging buffer in GPU memory. */
#include <stdio.h>

#include "plugin/base/text.h"
#include "plugin/gpu/gpu.h"
#include "verbs_backend/conn/conn.h"

#define LINGER (2 * HW_MS)
/* While other peers have all buffers: how often to ask, and how long before taking another lane. */
#define ASK_EVERY HW_MS
#define WAIT_LIMIT (250 * HW_MS)
#define REFUSED_FOR HW_SECOND

/*
 * Refuses the lane, so that core picks another: for a second after a shortage of buffers, and for
 * good after any other failure.
 */
static int refuse(struct hv_conn *conn, int status)
{
    struct hv_gpu_staging *staging = &conn->gpu_staging;
    bool passes = status == HAUL_ELIMIT || status == HAUL_ERESOURCE;

    snprintf(staging->why, sizeof(staging->why), "%s", hw_error());
    if (!conn->pipes[HV_GPU_PIPE].lane.refused)
        hw_log(passes ? HAUL_LOG_INFO : HAUL_LOG_WARN,
               "verbs: gpu-ring cannot be used with a peer, so GPU memory may pass through the "
               "host: %s",
               staging->why);
    conn->pipes[HV_GPU_PIPE].lane.refused = staging->why;
    staging->refused_until = passes ? hw_now() + REFUSED_FOR : 0;
    return HAUL_ENOPATH;
}

static void send_message(struct hv_conn *conn, enum hv_message type, unsigned index, uint32_t value)
{
    uint8_t buffer[6];
    struct hw_writer out = hv_message_on(type, buffer, sizeof(buffer));

    hw_put_int(&out, index, 1);
    hw_put_int(&out, value, 4);
    hv_conn_send(conn, &out);
}

static void release(struct hv_conn *conn, struct hv_staging_slot *slot)
{
    hv_buffer_put(conn->engine, &slot->buffer);
    hv_keys_free(slot->key.priv);
    slot->key = (struct hw_key){0};
    slot->state = HV_SLOT_NONE;
}

static void drop(struct hv_conn *conn, unsigned index)
{
    if (conn->gpu_staging.slots[index].state == HV_SLOT_HELD)
        send_message(conn, HV_STAGING_DROP, index, 0);
    release(conn, &conn->gpu_staging.slots[index]);
}

static int wait_for_turn(struct hv_conn *conn, struct hv_staging_slot *slot)
{
    int64_t now = hw_now();

    slot->retry_at = now + ASK_EVERY;
    return now - slot->since < WAIT_LIMIT ? HAUL_PENDING : refuse(conn, HAUL_ELIMIT);
}

static int acquire(struct hv_conn *conn, unsigned index, int device, int peer_device)
{
    struct hv_staging_slot *slot = &conn->gpu_staging.slots[index];

    if (slot->state == HV_SLOT_ASKED || (slot->retry_at && hw_now() < slot->retry_at))
        return HAUL_PENDING;
    slot->retry_at = 0;
    if (slot->device != device || slot->remote.device != peer_device)
        drop(conn, index);
    if (slot->state == HV_SLOT_HELD)
        return HAUL_OK;
    slot->device = device;
    slot->remote.device = peer_device;

    int status = slot->buffer
                     ? HAUL_OK
                     : hv_buffer_get(conn->core, device, HV_STAGING_SLOT_SIZE, &slot->buffer);

    if (status)
        return status == HAUL_ELIMIT ? wait_for_turn(conn, slot) : refuse(conn, status);
    slot->state = HV_SLOT_OWN;
    status = slot->buffer->status;
    if (status < 0)
        return refuse(conn, hw_fail(status, "%s", slot->buffer->reason));
    if (!status) {
        slot->state = HV_SLOT_ASKED;
        send_message(conn, HV_STAGING_ASK, index, peer_device);
    }
    return HAUL_PENDING;
}

/*
 * The initiator sends a request only after the slot's bytes have been placed, so a flush is all
 * that is left to do.
 */
static int get_at_target(struct hv_staging_slot *slot, int device, uint64_t *address)
{
    if (slot->state != HV_SLOT_HELD || slot->buffer->device != device)
        return hw_fail(HAUL_EIO, "the peer has no staging buffer on GPU %d", device);
    *address = slot->buffer->address;
    return slot->buffer->mem->keys.flags & HV_KEY_NEEDS_FLUSH ? hw_gpu_rdma_flush(device) : HAUL_OK;
}

static int slot_get(struct hw_lane *lane, unsigned index, int device, int peer_device,
                    uint64_t *address)
{
    struct hv_conn *conn = hv_conn_of(lane);
    struct hv_staging_slot *slot = &conn->gpu_staging.slots[index];

    if (!conn->core->initiator)
        return get_at_target(slot, device, address);
    if (!slot->in_use)
        slot->since = hw_now();
    slot->in_use = true;
    conn->gpu_staging.active |= 1u << index;

    int status = acquire(conn, index, device, peer_device);

    if (!status)
        *address = slot->buffer->address;
    return status;
}

static void carried(struct hw_batch *batch, int status)
{
    struct hv_staging_slot *slot = HW_CONTAINER(batch, struct hv_staging_slot, batch);

    slot->carried = status ? refuse(slot->conn, HAUL_ENOPATH) : HAUL_OK;
}

static int slot_carry(struct hw_lane *lane, unsigned index, uint64_t bytes, bool write)
{
    struct hv_conn *conn = hv_conn_of(lane);
    struct hv_staging_slot *slot = &conn->gpu_staging.slots[index];

    if (!slot->carrying) {
        slot->conn = conn;
        slot->mem = slot->buffer->mem;
        slot->key_list = &slot->key;
        slot->extents[0] = &slot->buffer->mem->extent;
        slot->extents[1] = &slot->remote;
        slot->seg = (struct hw_seg){slot->buffer->address, slot->remote.address, bytes};
        slot->plan = (struct hw_plan){.segs = &slot->seg,
                                      .seg_count = 1,
                                      .segments = 1,
                                      .bytes = bytes,
                                      .local = &slot->extents[0],
                                      .remote = &slot->extents[1],
                                      .local_count = 1,
                                      .remote_count = 1};
        slot->batch = (struct hw_batch){.cursor = hw_cursor_start(&slot->plan),
                                        .segments = 1,
                                        .mems = &slot->mem,
                                        .keys = &slot->key_list,
                                        .write = write};
        slot->carried = HAUL_PENDING;
        hv_job_start(conn, &slot->batch, carried);
    }
    slot->carrying = slot->carried == HAUL_PENDING;
    return slot->carried < 0 ? hw_fail(slot->carried, "%s", conn->gpu_staging.why) : slot->carried;
}

static void slot_put(struct hw_lane *lane, unsigned index)
{
    struct hv_staging_slot *slot = &hv_conn_of(lane)->gpu_staging.slots[index];

    slot->in_use = false;
    slot->since = hw_now();
}

const struct hw_staging_ops hv_staging_ops = {
    .get = slot_get, .carry = slot_carry, .put = slot_put};

/* With a failure's status, the reason is hw_error(). */
static void grant(struct hv_conn *conn, unsigned index, int status)
{
    struct hv_staging_slot *slot = &conn->gpu_staging.slots[index];
    uint8_t buffer[32 + 4 * HV_MAX_RAILS * (HV_STAGING_SLOT_SIZE / (64 * HW_KIB) + 1)];
    struct hw_writer out = hv_message_on(HV_STAGING_GRANT, buffer, sizeof(buffer));

    hw_put_int(&out, index, 1);
    hw_put_int(&out, (uint32_t)status, 4);
    if (status) {
        hw_put_text(&out, hw_error());
        release(conn, slot);
    } else {
        hw_put_int(&out, slot->buffer->address, 8);
        hv_keys_put(&out, slot->buffer->mem, conn->local_rails);
        slot->state = HV_SLOT_HELD;
    }
    hv_conn_send(conn, &out);
}

static int take_ask(struct hv_conn *conn, unsigned index, uint32_t device)
{
    struct hv_staging_slot *slot = &conn->gpu_staging.slots[index];

    if (slot->state != HV_SLOT_NONE || device > INT_MAX)
        return hv_malformed("request for a staging buffer");

    int status = hv_buffer_get(conn->core, (int)device, HV_STAGING_SLOT_SIZE, &slot->buffer);

    if (status) {
        grant(conn, index, status);
    } else {
        slot->state = HV_SLOT_OWN;
        conn->gpu_staging.active |= 1u << index;
    }
    return HAUL_OK;
}

static int take_grant(struct hv_conn *conn, struct hv_staging_slot *slot, int status,
                      struct hw_reader *in)
{
    struct hv_keys *keys;
    char text[256];
    char reason[sizeof(text)];

    if (slot->state != HV_SLOT_ASKED)
        return hv_malformed("staging buffer");
    if (status) {
        hw_text_clean(reason, sizeof(reason), text, hw_get_text(in, text));
        hw_set_error("at the peer: %s", reason);
        release(conn, slot);
        if (status == HAUL_ELIMIT)
            wait_for_turn(conn, slot);
        else
            refuse(conn, status);
        return HAUL_OK;
    }
    slot->remote.address = hw_get_int(in, 8);
    slot->remote.length = HV_STAGING_SLOT_SIZE;
    slot->remote.memory = HAUL_MEMORY_CUDA;
    status = hv_keys_get(in, slot->remote.address, HV_STAGING_SLOT_SIZE, conn->remote_count, &keys);
    if (status)
        return status;
    slot->key = (struct hw_key){.region = &slot->remote, .priv = keys};
    slot->state = HV_SLOT_HELD;
    return HAUL_OK;
}

int hv_gpu_staging_message(struct hv_conn *conn, enum hv_message type, struct hw_reader *in)
{
    unsigned index = hw_get_int(in, 1);
    uint32_t value = hw_get_int(in, 4);

    if (in->bad || index >= HV_STAGING_SLOTS || conn->core->initiator != (type == HV_STAGING_GRANT))
        return hv_malformed("message about a staging buffer");

    struct hv_staging_slot *slot = &conn->gpu_staging.slots[index];

    if (type == HV_STAGING_ASK)
        return take_ask(conn, index, value);
    if (type == HV_STAGING_GRANT)
        return take_grant(conn, slot, hw_status_from_wire(value), in);
    if (slot->state != HV_SLOT_HELD)
        return hv_malformed("end of a staging buffer");
    release(conn, slot);
    return HAUL_OK;
}

static int64_t drop_time(const struct hv_staging_slot *slot)
{
    return slot->in_use || slot->state == HV_SLOT_ASKED ? INT64_MAX : slot->since + LINGER;
}

bool hv_gpu_staging_progress(struct hv_conn *conn)
{
    struct hv_gpu_staging *staging = &conn->gpu_staging;
    unsigned before = staging->active;

    if (staging->refused_until && hw_now() >= staging->refused_until) {
        conn->pipes[HV_GPU_PIPE].lane.refused = NULL;
        staging->refused_until = 0;
    }
    for (unsigned left = before; left; left &= left - 1) {
        unsigned index = __builtin_ctz(left);
        const struct hv_staging_slot *slot = &staging->slots[index];

        if (conn->core->initiator ? hw_now() < drop_time(slot)
                                  : slot->buffer->status == HAUL_PENDING)
            continue;
        staging->active &= ~(1u << index);
        if (conn->core->initiator)
            drop(conn, index);
        else
            grant(conn, index, hw_fail(slot->buffer->status, "%s", slot->buffer->reason));
    }
    return staging->active != before;
}

int64_t hv_gpu_staging_due(const struct hv_conn *conn)
{
    const struct hv_gpu_staging *staging = &conn->gpu_staging;
    uint64_t due = staging->refused_until ? staging->refused_until : INT64_MAX;

    for (unsigned index = 0; conn->core->initiator && index < HV_STAGING_SLOTS; index++) {
        const struct hv_staging_slot *slot = &staging->slots[index];

        if (hv_has(staging->active, index))
            due = hw_min(due, slot->in_use && slot->retry_at ? slot->retry_at : drop_time(slot));
    }
    return (int64_t)due;
}

void hv_gpu_staging_free(struct hv_conn *conn)
{
    for (unsigned index = 0; index < HV_STAGING_SLOTS; index++)
        release(conn, &conn->gpu_staging.slots[index]);
}
