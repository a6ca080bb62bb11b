/*
 * Sets a pipe's rings up on first use, and gives them back when it is idle. The sender asks before
 * it lets a ring go, and the receiver agrees only if it has read every chunk that was sent.
 */
#include "verbs_backend/conn/conn.h"

/* The pipe beside the staging buffer carries only requests one way, and answers the other. */
#define REQUEST_RING (64 * HW_KIB)

static void ring_free(struct hv_pipe *pipe, struct hv_ring *ring)
{
    hv_buffer_put(pipe->conn->engine, &ring->buffer);
    *ring = (struct hv_ring){0};
}

/* HAUL_PENDING until the engine has made the buffer. */
static int ring_get(struct hv_pipe *pipe, struct hv_ring *ring, uint64_t size)
{
    struct hv_conn *conn = pipe->conn;
    int status = ring->buffer ? HAUL_OK
                              : hv_buffer_get(conn->core, -1, hw_min(size, conn->engine->ring_size),
                                              &ring->buffer);

    if (!status && (status = ring->buffer->status) < 0)
        hw_set_error("cannot make a staging ring: %s", ring->buffer->reason);
    if (status < 0)
        hv_conn_fail(conn, status);
    if (!status) {
        ring->data = hw_pointer(ring->buffer->address);
        ring->size = ring->buffer->size;
    }
    return status;
}

static struct hw_writer message_on(const struct hv_pipe *pipe, enum hv_message type, uint32_t value,
                                   void *buffer, size_t size)
{
    struct hw_writer out = hv_message_on(type + pipe->index * HV_NEXT_PIPE_MESSAGES, buffer, size);

    hw_put_int(&out, value, 4);
    return out;
}

static void send_message(const struct hv_pipe *pipe, enum hv_message type, uint32_t value)
{
    uint8_t buffer[5];
    struct hw_writer out = message_on(pipe, type, value, buffer, sizeof(buffer));

    hv_conn_send(pipe->conn, &out);
}

bool hv_ring_ask(struct hv_pipe *pipe)
{
    struct hv_sender *out = &pipe->out;
    uint64_t size = pipe->index != HV_GPU_PIPE    ? HV_MAX_RING
                    : pipe->conn->core->initiator ? REQUEST_RING
                                                  : HV_MIN_RING;

    if (ring_get(pipe, &out->ring, size))
        return false;
    out->state = HV_RING_ASKED;
    send_message(pipe, HV_RING_ASK, out->ring.size);
    return true;
}

bool hv_ring_grant(struct hv_pipe *pipe)
{
    struct hv_conn *conn = pipe->conn;
    struct hv_receiver *in = &pipe->in;
    uint8_t buffer[32 + 4 * HV_MAX_RAILS * 2];

    if (ring_get(pipe, &in->ring, in->asked))
        return false;

    const struct hv_mem *mem = in->ring.buffer->mem;
    struct hw_writer out = message_on(pipe, HV_RING_GRANT, in->ring.size, buffer, sizeof(buffer));

    in->asked = in->offset = in->owed_bytes = in->owed_chunks = 0;
    hw_put_int(&out, (uintptr_t)in->ring.data, 8);
    hv_keys_put(&out, mem, conn->local_rails);
    hv_conn_send(conn, &out);
    /* The target can make no rail pair, and its chunks need one that ends at this ring. */
    if (conn->core->initiator && conn->local_rails & ~mem->keys.rails)
        hv_pairs_want(conn, &(struct hv_rail_sets){mem->keys.rails, UINT32_MAX}, false);
    return true;
}

static bool is_ring_size(uint32_t size)
{
    return size >= HV_MIN_RING && size <= HV_MAX_RING && !(size & (size - 1));
}

static int take_ask(struct hv_pipe *pipe, uint32_t size)
{
    if (pipe->in.ring.buffer || pipe->in.asked || !is_ring_size(size))
        return hv_malformed("request for a ring");
    pipe->in.asked = size;
    return HAUL_OK;
}

static int take_grant(struct hv_pipe *pipe, uint32_t size, struct hw_reader *in)
{
    struct hv_sender *out = &pipe->out;

    if (out->state != HV_RING_ASKED || !is_ring_size(size) || size > out->ring.size)
        return hv_malformed("ring");
    out->remote = hw_get_int(in, 8);

    int status = hv_keys_get(in, out->remote, size, pipe->conn->remote_count, &out->keys);

    if (status)
        return status;
    out->ring.size = size;
    out->offset = 0;
    out->state = HV_RING_OPEN;
    return HAUL_OK;
}

void hv_ring_idle(struct hv_pipe *pipe)
{
    const struct hv_conn *conn = pipe->conn;
    struct hv_sender *out = &pipe->out;

    if (out->state != HV_RING_OPEN || out->unsent || conn->failed)
        return;
    /* Until a chunk's write has completed, the NIC may read it from the ring again. */
    for (unsigned i = 0; i < conn->pair_count; i++)
        if (conn->pairs[i] &&
            (conn->pairs[i]->traffic.load || conn->pairs[i]->state == HV_BREAKING))
            return;
    out->state = HV_RING_CLOSING;
    send_message(pipe, HV_RING_IDLE, out->next);
}

static void take_idle(struct hv_pipe *pipe, uint32_t sent)
{
    struct hv_receiver *in = &pipe->in;
    bool all_read = in->next == sent && !in->arrived;

    if (all_read)
        ring_free(pipe, &in->ring);
    send_message(pipe, HV_RING_ANSWER, all_read);
}

static void sender_free(struct hv_pipe *pipe)
{
    struct hv_sender *out = &pipe->out;

    ring_free(pipe, &out->ring);
    hv_keys_free(out->keys);
    *out = (struct hv_sender){.next = out->next, .credited = out->next};
}

static int take_answer(struct hv_pipe *pipe, bool gone)
{
    if (pipe->out.state != HV_RING_CLOSING)
        return hv_malformed("end of a ring");
    if (gone)
        sender_free(pipe);
    else
        pipe->out.state = HV_RING_OPEN;
    return HAUL_OK;
}

int hv_ring_message(struct hv_pipe *pipe, enum hv_message type, struct hw_reader *in)
{
    uint32_t value = hw_get_int(in, 4);

    if (in->bad)
        return hv_malformed("message about a ring");
    switch (type) {
    case HV_RING_ASK:
        return take_ask(pipe, value);
    case HV_RING_GRANT:
        return take_grant(pipe, value, in);
    case HV_RING_IDLE:
        take_idle(pipe, value);
        return HAUL_OK;
    default:
        return take_answer(pipe, value);
    }
}

void hv_rings_free(struct hv_pipe *pipe)
{
    sender_free(pipe);
    ring_free(pipe, &pipe->in.ring);
}
