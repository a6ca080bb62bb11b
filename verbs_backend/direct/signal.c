/*
 * Sends and applies signals. An atomic add needs nothing of the target's CPU. Immediate data has
 * the target apply the signal and reply.
 *
 * An immediate signal is applied exactly once. Both ends count the signals of each slot, and a slot
 * carries one at a time. If the rail pair breaks before the reply, HV_STOPPED brings the target's
 * count: the signal was applied if that is one ahead of ours, and else it is sent again.
 */
#include <arpa/inet.h>

#include "verbs_backend/conn/conn.h"

enum hv_tail hv_signal_choose(const struct hv_engine *engine, const struct hw_signal *signal)
{
    const struct hv_keys *keys = signal->key->priv;
    unsigned needed =
        engine->signal_mode == HV_SIGNAL_ATOMIC ? HV_KEY_ATOMIC : HV_KEY_ATOMIC_GLOBAL;

    /* There is no atomic store, and a plain write could pass the data. */
    if (signal->add && engine->signal_mode != HV_SIGNAL_IMMEDIATE && keys->flags & needed)
        return HV_TAIL_ATOMIC;
    return HV_TAIL_IMMEDIATE;
}

static struct hv_signal encode(const struct hw_signal *signal)
{
    return (struct hv_signal){signal->key->region->id, signal->address, signal->value, signal->add};
}

int hv_signal_slot_find(const struct hv_signal_slots *slots, const struct hw_signal *signal)
{
    struct hv_signal wanted = encode(signal);
    int found = -1;

    for (int i = 0; i < HV_SIGNAL_SLOTS; i++) {
        /* Starting after the last one that was rewritten, the oldest is replaced. */
        int slot = (slots->rewritten + 1 + i) % HV_SIGNAL_SLOTS;

        if (slots->owners[slot])
            continue;
        if (!memcmp(&slots->last[slot], &wanted, sizeof(wanted)))
            return slot;
        if (found < 0)
            found = slot;
    }
    return found;
}

static void chain_atomic(struct hv_chain *chain, const struct hv_pair *pair,
                         const struct hw_signal *signal)
{
    bool follows_writes = chain->count;

    /* The counter's key has relaxed ordering too, so the add could pass them. */
    if (follows_writes)
        hv_chain_flush(chain, pair);

    struct ibv_send_wr *request =
        hv_chain_add(chain, pair, IBV_WR_ATOMIC_FETCH_AND_ADD, HV_SINK_OFFSET, sizeof(uint64_t));

    request->send_flags = follows_writes ? IBV_SEND_FENCE : 0;
    request->wr.atomic.remote_addr = signal->address;
    request->wr.atomic.compare_add = signal->value;
    request->wr.atomic.rkey = hv_key_at(signal->key->priv, signal->address, pair->remote);
}

static void chain_immediate(struct hv_chain *chain, struct hv_slice *slice,
                            const struct hw_signal *signal)
{
    struct hv_signal_slots *slots = &slice->pair->conn->signal_slots;
    struct hv_qp *qp = slice->pair->qp;
    struct hv_signal record = encode(signal);
    size_t offset = slice->slot * sizeof(record);
    bool fresh = memcmp(&slots->last[slice->slot], &record, sizeof(record)) != 0;
    struct ibv_send_wr *request;

    slots->owners[slice->slot] = slice;
    if (fresh) {
        memcpy(qp->page + offset, &record, sizeof(record));
        slots->rewritten = slice->slot;
    }
    /* A signal that the target has seen before rides on the last write. */
    if (fresh || !chain->count) {
        request =
            hv_chain_add(chain, slice->pair, IBV_WR_RDMA_WRITE, offset, fresh ? sizeof(record) : 0);
        request->wr.rdma.remote_addr = qp->peer.page + offset;
        request->wr.rdma.rkey = qp->peer.page_key;
        if (fresh && sizeof(record) <= qp->queues.max_inline)
            request->send_flags = IBV_SEND_INLINE;
    }
    request = &chain->requests[chain->count - 1];
    request->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    request->imm_data = htonl(hv_immediate(HV_SIGNAL, slice->slot | (fresh ? HV_SIGNAL_FRESH : 0)));
}

void hv_chain_signal(struct hv_chain *chain, struct hv_slice *slice)
{
    if (slice->tail == HV_TAIL_ATOMIC)
        chain_atomic(chain, slice->pair, slice->job->batch->signal);
    else
        chain_immediate(chain, slice, slice->job->batch->signal);
}

/*
 * Applies a signal. Returns false if core cannot take it yet; nothing has changed then, so after a
 * break it counts as never sent.
 */
static bool apply(struct hv_pair *pair, unsigned slot)
{
    struct hv_signal_slots *slots = &pair->conn->signal_slots;
    struct hv_signal signal = slots->last[slot];

    if (pair->traffic.fresh >> slot & 1)
        memcpy(&signal, pair->qp->page + slot * sizeof(signal), sizeof(signal));

    int status =
        hw_conn_signal(pair->conn->core, signal.region, signal.address, signal.value, signal.add);

    if (status == HAUL_PENDING)
        return false;
    slots->last[slot] = signal;
    slots->errors[slot] = -status;
    slots->handled[slot]++;
    pair->traffic.held &= ~(1u << slot);
    pair->traffic.fresh &= ~(1u << slot);
    pair->traffic.replies |= 1u << slot;
    return true;
}

void hv_signal_arrived(struct hv_pair *pair, uint32_t value)
{
    unsigned slot = value & UINT8_MAX;

    if (slot >= HV_SIGNAL_SLOTS || pair->conn->core->initiator) {
        hv_conn_fail(pair->conn, hv_malformed("signal"));
        return;
    }
    pair->traffic.held |= 1u << slot;
    pair->traffic.fresh |= value & HV_SIGNAL_FRESH ? 1u << slot : 0;
    apply(pair, slot);
}

bool hv_signals_retry(struct hv_pair *pair)
{
    bool worked = false;

    while (pair->traffic.held && apply(pair, __builtin_ctz(pair->traffic.held)))
        worked = true;
    hv_replies_send(pair);
    return worked;
}

void hv_replies_send(struct hv_pair *pair)
{
    /* A rail pair that breaks owes nothing any more. */
    while (pair->traffic.replies) {
        unsigned slot = __builtin_ctz(pair->traffic.replies);

        if (!hv_pair_send_immediate(
                pair, hv_immediate(HV_REPLY, pair->conn->signal_slots.errors[slot] << 8 | slot)))
            return;
        pair->traffic.replies &= ~(1u << slot);
    }
}

static void resolve_slot(struct hv_signal_slots *slots, unsigned slot, uint8_t error)
{
    struct hv_slice *slice = slots->owners[slot];

    slots->last[slot] = encode(slice->job->batch->signal);
    slots->handled[slot]++;
    slots->owners[slot] = NULL;
    hv_slice_replied(slice, -error < HAUL_EIO ? HAUL_EIO : -error);
}

void hv_reply_arrived(struct hv_pair *pair, uint32_t value)
{
    struct hv_signal_slots *slots = &pair->conn->signal_slots;
    unsigned slot = value & UINT8_MAX;

    if (slot < HV_SIGNAL_SLOTS && slots->owners[slot] && slots->owners[slot]->pair == pair)
        resolve_slot(slots, slot, value >> 8);
    else
        hv_conn_fail(pair->conn, hv_malformed("reply to a signal"));
}

void hv_signal_slots_recover(struct hv_pair *pair, struct hw_reader *in)
{
    struct hv_signal_slots *slots = &pair->conn->signal_slots;
    uint32_t handled[HV_SIGNAL_SLOTS];
    uint8_t errors[HV_SIGNAL_SLOTS];

    hw_get(in, handled, sizeof(handled));
    hw_get(in, errors, HV_SIGNAL_SLOTS);
    for (unsigned slot = 0; slot < HV_SIGNAL_SLOTS; slot++) {
        if (!slots->owners[slot] || slots->owners[slot]->pair != pair)
            continue;
        /*
         * The target may have spoken before this slot's previous signal, on another rail pair,
         * reached it. So only a count that is ahead of ours means anything.
         */
        if (handled[slot] == slots->handled[slot] + 1)
            resolve_slot(slots, slot, errors[slot]);
        else
            slots->owners[slot] = NULL;
    }
}
