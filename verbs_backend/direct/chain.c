/* Turns a batch's segments into a chain of work requests. */
#include "verbs_backend/conn/conn.h"

static const struct hv_keys *local_keys(const struct hw_batch *batch, const struct hw_seg *seg)
{
    return &((const struct hv_mem *)batch->mems[seg->local_index])->keys;
}

/* The next segment, cut where a piece of either region ends. */
static bool next_segment(const struct hw_batch *batch, struct hw_cursor *from, uint64_t max,
                         struct hw_seg *seg)
{
    struct hw_cursor before = *from;

    if (!hw_cursor_next(from, max, seg))
        return false;
    max = hw_min(hv_piece_left(local_keys(batch, seg), seg->local),
                 hv_piece_left(batch->keys[seg->remote_index]->priv, seg->remote));
    if (seg->length > max) {
        *from = before;
        hw_cursor_next(from, max, seg);
    }
    return true;
}

static uint64_t id_of(const struct hw_seg *seg)
{
    return (union hv_id){.local = seg->local_index < HV_ID_REGIONS ? seg->local_index + 1 : 0,
                         .remote = seg->remote_index < HV_ID_REGIONS ? seg->remote_index + 1 : 0}
        .word;
}

void hv_chain_data(struct hv_chain *chain, const struct hv_pair *pair, const struct hw_batch *batch,
                   struct hw_cursor *from, unsigned room)
{
    const struct hv_qp *qp = pair->qp;
    uint64_t max_message = hw_min(qp->self.max_message, qp->peer.max_message);
    bool may_inline = batch->write && from->plan->local[0]->memory == HAUL_MEMORY_HOST;
    uint64_t budget = HV_SLICE_BYTES;
    struct ibv_send_wr *request = NULL;
    struct hw_cursor ahead = *from;
    uint64_t length = 0; /* of `request` */
    struct hw_seg seg;

    while (budget && next_segment(batch, &ahead, hw_min(budget, max_message), &seg)) {
        uint32_t key = hv_key_at(batch->keys[seg.remote_index]->priv, seg.remote, pair->remote);
        uint64_t id = id_of(&seg);

        /* One request can gather a region's blocks that lie apart, if they are adjacent at the
         * peer. */
        if (!request || request->wr_id != id ||
            request->wr.rdma.remote_addr + length != seg.remote || request->wr.rdma.rkey != key ||
            request->num_sge == (int)pair->rail->max_sge || length + seg.length > max_message) {
            if (chain->count == room)
                break;
            request = &chain->requests[chain->count++];
            request->wr_id = id;
            request->opcode = batch->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
            request->sg_list = &chain->sges[chain->sge_count];
            request->num_sge = 0;
            request->imm_data = 0;
            request->wr.rdma.remote_addr = seg.remote;
            request->wr.rdma.rkey = key;
            chain->last_keys = batch->keys[seg.remote_index]->priv;
            length = 0;
        }
        chain->sges[chain->sge_count++] =
            (struct ibv_sge){seg.local, seg.length,
                             hv_key_at(local_keys(batch, &seg), seg.local, pair->rail->index)};
        request->num_sge++;
        length += seg.length;
        request->send_flags = may_inline && length <= qp->queues.max_inline ? IBV_SEND_INLINE : 0;
        budget -= seg.length;
        *from = ahead;
    }
}

struct ibv_send_wr *hv_chain_add(struct hv_chain *chain, const struct hv_pair *pair,
                                 enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
    const struct hv_qp *qp = pair->qp;
    struct ibv_sge *sge = &chain->sges[chain->sge_count++];
    struct ibv_send_wr *request = &chain->requests[chain->count++];

    *sge = (struct ibv_sge){qp->self.page + offset, length, qp->page_mr->lkey};
    *request = (struct ibv_send_wr){.sg_list = sge, .num_sge = length > 0, .opcode = opcode};
    return request;
}

/*
 * A write completes when the far NIC has it, which may be long before the memory does. So this
 * appends a read of one byte that takes the same way as the writes, to the host or to their GPU. It
 * could pass them with their own key, which has relaxed ordering.
 */
void hv_chain_flush(struct hv_chain *chain, const struct hv_pair *pair)
{
    const struct ibv_send_wr *last = &chain->requests[chain->count - 1];
    const struct hv_keys *keys = chain->last_keys;
    struct ibv_send_wr *read = hv_chain_add(chain, pair, IBV_WR_RDMA_READ, HV_SINK_OFFSET, 1);

    if (keys->flags & HV_KEY_ON_GPU) {
        read->wr_id = (union hv_id){.remote = (union hv_id){last->wr_id}.remote}.word;
        read->wr.rdma.remote_addr = keys->address;
        read->wr.rdma.rkey = keys->table[hv_strict_place(keys, pair->remote)];
    } else {
        read->wr.rdma.remote_addr = pair->qp->peer.page;
        read->wr.rdma.rkey = pair->qp->peer.page_key;
    }
}
