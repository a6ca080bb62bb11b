/* A pipe's data: sends and receives chunks, and the credits that free their room. */
#include <arpa/inet.h>

#include "verbs_backend/conn/conn.h"

#define CHUNKS_PER_RING 8
#define LENGTH_MASK ((1u << HV_LENGTH_BITS) - 1)
#define NUMBER_MASK (HV_VALUE_MASK >> HV_LENGTH_BITS)

static struct hv_pipe *pipe_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct hv_pipe, lane);
}

static uint32_t bit_of(uint32_t number)
{
    return 1u << number % HV_MAX_CHUNKS;
}

static uint32_t padded(uint32_t length)
{
    return hw_round_up(length, HV_CHUNK_ALIGN);
}

static bool send_chunk(struct hv_pipe *pipe, uint32_t number)
{
    struct hv_sender *out = &pipe->out;
    struct hv_chunk *chunk = &out->chunks[number % HV_MAX_CHUNKS];
    const struct hv_keys *own = &out->ring.buffer->mem->keys;
    struct hv_rail_sets sets = {own->rails, out->keys->rails, own->near, out->keys->near,
                                pipe->index == HV_HOST_PIPE};
    enum hv_immediate kind = pipe->index == HV_HOST_PIPE ? HV_CHUNK : HV_GPU_CHUNK;
    struct hv_pair *pair = hv_pair_pick(pipe->conn, &sets, chunk->length, 1);

    if (!pair)
        return false;

    uint64_t from = (uintptr_t)out->ring.data + chunk->offset;
    uint64_t to = out->remote + chunk->offset;
    struct ibv_sge sge = {from, chunk->length, hv_key_at(own, from, pair->rail->index)};
    struct ibv_send_wr request = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .send_flags = chunk->length <= pair->qp->queues.max_inline ? IBV_SEND_INLINE : 0,
        .imm_data = htonl(hv_immediate(kind, number << HV_LENGTH_BITS | chunk->length)),
        .wr.rdma = {to, hv_key_at(out->keys, to, pair->remote)},
    };

    chunk->pair = pair->index;
    out->unsent &= ~bit_of(number);
    hv_pair_post(pair, &request, 1, NULL, chunk->length);
    return true;
}

static bool send_chunks(struct hv_pipe *pipe)
{
    struct hv_sender *out = &pipe->out;
    uint32_t before = out->unsent;

    for (uint32_t number = out->credited; out->unsent && number != out->next; number++)
        if (out->unsent & bit_of(number) && !send_chunk(pipe, number))
            break;
    return out->unsent != before;
}

static bool send_credit(struct hv_pipe *pipe)
{
    struct hv_receiver *in = &pipe->in;
    struct hv_pair *pair = hv_pair_last_heard(pipe->conn);
    enum hv_immediate kind = pipe->index == HV_HOST_PIPE ? HV_CREDIT : HV_GPU_CREDIT;

    if (!pair || !hv_pair_send_immediate(pair, hv_immediate(kind, in->next)))
        return false;
    in->credit_due = false;
    in->owed_chunks = in->owed_bytes = 0;
    return true;
}

bool hv_pipe_progress(struct hv_pipe *pipe)
{
    bool worked = pipe->out.state == HV_RING_WANTED && hv_ring_ask(pipe);

    worked |= pipe->in.asked && hv_ring_grant(pipe);
    worked |= pipe->in.credit_due && send_credit(pipe);
    return (pipe->out.unsent && send_chunks(pipe)) || worked;
}

static void *reserve(struct hw_lane *lane, size_t *length)
{
    struct hv_pipe *pipe = pipe_of(lane);
    struct hv_sender *out = &pipe->out;
    uint32_t size = out->ring.size;

    /* Setting a ring up takes too long for a post, so leave that to the next progress. */
    if (out->state == HV_RING_NONE) {
        out->state = HV_RING_WANTED;
        hw_conn_wake(pipe->conn->core);
    }
    if (out->state != HV_RING_OPEN || out->next - out->credited == HV_MAX_CHUNKS)
        return NULL;
    *length = hw_min(size / CHUNKS_PER_RING, size - out->offset);
    return *length <= size - out->used ? out->ring.data + out->offset : NULL;
}

static void commit(struct hw_lane *lane, size_t length)
{
    struct hv_pipe *pipe = pipe_of(lane);
    struct hv_sender *out = &pipe->out;

    out->chunks[out->next % HV_MAX_CHUNKS] = (struct hv_chunk){out->offset, length};
    out->unsent |= bit_of(out->next++);
    out->offset = (out->offset + padded(length)) % out->ring.size;
    out->used += padded(length);
    send_chunks(pipe);
}

static const void *peek(struct hw_lane *lane, size_t *length)
{
    struct hv_pipe *pipe = pipe_of(lane);
    struct hv_receiver *in = &pipe->in;

    if (!(in->arrived & bit_of(in->next)))
        return NULL;
    if (in->lengths[in->next % HV_MAX_CHUNKS] > in->ring.size - in->offset) {
        hv_conn_fail(pipe->conn, hv_malformed("chunk"));
        return NULL;
    }
    *length = in->lengths[in->next % HV_MAX_CHUNKS] - in->taken;
    return in->ring.data + in->offset + in->taken;
}

static void consume(struct hw_lane *lane, size_t length)
{
    struct hv_pipe *pipe = pipe_of(lane);
    struct hv_receiver *in = &pipe->in;

    in->taken += length;
    if (in->taken < in->lengths[in->next % HV_MAX_CHUNKS])
        return;
    in->offset = (in->offset + padded(in->taken)) % in->ring.size;
    in->owed_bytes += padded(in->taken);
    in->owed_chunks++;
    in->taken = 0;
    in->arrived &= ~bit_of(in->next++);
    /*
     * Credits are batched. A sender stalls only when more than this is unanswered, so it never
     * waits for a credit that is held back.
     */
    if (in->owed_bytes >= in->ring.size / 4 || in->owed_chunks >= HV_MAX_CHUNKS / 2) {
        in->credit_due = true;
        send_credit(pipe);
    }
}

/* Adds rail pairs for the target, which is sending full chunks and cannot add any itself. */
static void widen_for_peer(const struct hv_pipe *pipe)
{
    struct hv_conn *conn = pipe->conn;
    const struct hv_keys *own = &pipe->in.ring.buffer->mem->keys;

    if (conn->core->initiator && pipe->index == HV_HOST_PIPE && hv_conn_may_grow(conn))
        hv_pairs_want(
            conn,
            &(struct hv_rail_sets){own->rails, UINT32_MAX, own->near, conn->remote_preferred, 1},
            true);
}

void hv_chunk_arrived(struct hv_pipe *pipe, uint32_t value)
{
    struct hv_receiver *in = &pipe->in;
    uint32_t number = value >> HV_LENGTH_BITS;
    uint32_t length = value & LENGTH_MASK;

    if (!in->ring.data || !length || ((number - in->next) & NUMBER_MASK) >= HV_MAX_CHUNKS ||
        in->arrived & bit_of(number)) {
        hv_conn_fail(pipe->conn, hv_malformed("chunk"));
        return;
    }
    in->lengths[number % HV_MAX_CHUNKS] = length;
    in->arrived |= bit_of(number);
    if (length == in->ring.size / CHUNKS_PER_RING)
        widen_for_peer(pipe);
    hw_conn_moved(pipe->conn->core);
}

void hv_credit_arrived(struct hv_pipe *pipe, uint32_t value)
{
    struct hv_sender *out = &pipe->out;
    uint32_t count = (value - out->credited) & HV_VALUE_MASK;

    /* Ignore a credit that a later one has overtaken on another rail pair. */
    if (!count || count > out->next - out->credited)
        return;
    for (; count; count--) {
        out->used -= padded(out->chunks[out->credited % HV_MAX_CHUNKS].length);
        out->unsent &= ~bit_of(out->credited++);
    }
    hw_conn_moved(pipe->conn->core);
}

void hv_pipe_recover(struct hv_pipe *pipe, struct hv_pair *pair, struct hw_reader *in)
{
    struct hv_sender *out = &pipe->out;
    uint32_t next = hw_get_int(in, 4);
    uint32_t arrived = hw_get_int(in, 4);

    hv_credit_arrived(pipe, next);
    for (uint32_t number = out->credited; number != out->next; number++) {
        if (out->unsent & bit_of(number) ||
            out->chunks[number % HV_MAX_CHUNKS].pair != pair->index ||
            (number - next < HV_MAX_CHUNKS && arrived & bit_of(number)))
            continue;
        out->unsent |= bit_of(number);
        hv_count(pair->rail, HV_RETRIES, 1);
        hv_conn_stalled(pair->conn);
    }
    /* Our last credit may have been lost too. */
    pipe->in.credit_due = pipe->in.ring.data;
}

const struct hw_pipe_ops hv_pipe_ops = {
    .reserve = reserve, .commit = commit, .peek = peek, .consume = consume};
