/* Brings a rail pair up, and up again after a break: the offers, and what follows HV_STOPPED. */
#include "plugin/base/text.h"
#include "verbs_backend/conn/conn.h"

#define FULL_FOR (5 * HW_SECOND)

static void send_end(struct hv_pair *pair, enum hv_message type)
{
    uint8_t buffer[5 + sizeof(struct hv_qp_info)];
    struct hw_writer out = hv_message_on(type, buffer, sizeof(buffer));

    hw_put_int(&out, pair->index, 1);
    hw_put_int(&out, pair->rail->index, 1);
    hw_put_int(&out, pair->remote, 1);
    hv_qp_info_put(&out, &pair->qp->self);
    if (type == HV_OFFER)
        hw_put_int(&out, pair->optional && !pair->proven, 1);
    hv_conn_send(pair->conn, &out);
}

/* `peer` is NULL for the initiator, which learns it later. */
static void make(struct hv_pair *pair, const struct hv_qp_info *peer)
{
    if (hv_qp_new(pair->rail, pair->conn->generations[pair->rail->index], pair->conn->core,
                  &pair->qp)) {
        hv_pair_break(pair);
        return;
    }

    struct hv_qp *qp = pair->qp;

    qp->peer_address = pair->conn->remotes[pair->remote];
    if (peer) {
        qp->peer = *peer;
        qp->has_peer = true;
        qp->peer_address.families = 1u << peer->family;
    } else if (!qp->peer_address.families) {
        /* The peer's port was down when it started, and may have any address by now. */
        qp->peer_address.families = (1u << HV_FAMILIES) - 1;
    }
    pair->state = peer ? HV_CONNECTING : HV_CREATING;
    hv_qp_submit(qp);
}

static void prepared(struct hv_pair *pair)
{
    if (pair->qp->reason[0]) {
        hw_set_error("%s", pair->qp->reason);
        hv_pair_break(pair);
    } else if (pair->state == HV_CREATING) {
        pair->state = HV_OFFERED;
        send_end(pair, HV_OFFER);
    } else {
        pair->state = HV_PROBING;
        hv_cq_slot_set_inbox(&pair->qp->queues, &pair->qp->inbox);
        if (pair->conn->core->initiator)
            hv_pair_probe(pair);
        else
            send_end(pair, HV_ACCEPT);
    }
}

/*
 * Takes all completions before a break. What has completed need not be sent again, and an atomic
 * add must not be.
 */
static void drain(struct hv_pair *pair)
{
    while (hv_pair_has_queues(pair) && hv_pair_poll(pair))
        continue;
}

/* Rails often fail together. Probing all at once spares a retry from timing out on each in turn. */
static void probe_idle_pairs(struct hv_conn *conn)
{
    for (unsigned i = 0; i < conn->pair_count; i++)
        if (conn->pairs[i] && conn->pairs[i]->state == HV_UP && !conn->pairs[i]->traffic.load)
            hv_pair_probe(conn->pairs[i]);
}

/* Both queue pairs are gone, and the peer has said what had reached it. */
static void recover(struct hv_pair *pair)
{
    struct hv_conn *conn = pair->conn;
    struct hw_reader in = hw_reader_on(pair->record, sizeof(pair->record));

    pair->has_record = false;
    hv_signal_slots_recover(pair, &in);
    for (unsigned i = 0; i < HV_PIPES; i++)
        hv_pipe_recover(&conn->pipes[i], pair, &in);
    if (conn->rdma)
        hv_rdma_recover(pair);
    if (conn->stalled_at)
        probe_idle_pairs(conn);
    hv_pair_back_off(pair);
}

bool hv_pair_advance(struct hv_pair *pair)
{
    if (pair->state == HV_BREAKING) {
        if (!hv_pair_broken(pair))
            return false;
        if (pair->has_record)
            recover(pair);
    } else if (pair->qp && pair->qp->port_down) {
        drain(pair);
        hw_set_error("the port went down");
        if (pair->state < HV_BREAKING)
            hv_pair_break(pair);
    } else if (pair->qp && (pair->state == HV_CREATING || pair->state == HV_CONNECTING) &&
               !pair->qp->busy) {
        prepared(pair);
    } else if (hv_pair_will_retry(pair) && hw_now() >= hv_pair_retry_time(pair)) {
        make(pair, NULL);
    } else {
        return false;
    }
    return true;
}

static void decline(struct hv_pair *pair)
{
    uint8_t buffer[2];
    struct hw_writer out = hv_message_on(HV_FULL, buffer, sizeof(buffer));

    hw_put_int(&out, pair->index, 1);
    hv_conn_send(pair->conn, &out);
    hw_set_error("it has %d queue pairs, and makes only those that are needed", HV_QP_SOFT_LIMIT);
    hv_pair_break(pair);
}

static int take_offer(struct hv_conn *conn, unsigned index, struct hw_reader *in)
{
    unsigned remote = hw_get_int(in, 1);
    unsigned local = hw_get_int(in, 1);
    struct hv_qp_info peer;

    if (!hv_qp_info_get(in, &peer) || conn->core->initiator || remote >= conn->remote_count ||
        local >= conn->engine->rail_count)
        return hv_malformed("offer");

    bool optional = hw_get_int(in, 1);
    const struct hv_pair *old = conn->pairs[index];

    if (in->bad || (old && old->state != HV_DOWN))
        return hv_malformed("offer");

    int status = old && old->rail->index == local && old->remote == remote
                     ? HAUL_OK
                     : hv_pair_add(conn, index, local, remote);

    if (status)
        return status;
    if (optional && hv_has_many_qps(conn->engine))
        decline(conn->pairs[index]);
    else
        make(conn->pairs[index], &peer);
    return HAUL_OK;
}

static int take_accept(struct hv_pair *pair, struct hw_reader *in)
{
    /* The peer sent it before it had our HV_STOPPED. */
    if (pair->state >= HV_BREAKING)
        return HAUL_OK;
    hw_take(in, 2);
    if (pair->state != HV_OFFERED || !hv_qp_info_get(in, &pair->qp->peer))
        return hv_malformed("answer to an offer");
    pair->qp->has_peer = true;
    pair->state = HV_CONNECTING;
    hv_qp_submit(pair->qp);
    return HAUL_OK;
}

static int take_stopped(struct hv_pair *pair, struct hw_reader *in)
{
    char text[256];
    char reason[sizeof(text)];

    hw_text_clean(reason, sizeof(reason), text, hw_get_text(in, text));
    if (pair->state <= HV_CREATING || in->left < HV_STOPPED_RECORD)
        return hv_malformed("end of a rail pair");
    hw_get(in, pair->record, sizeof(pair->record));
    pair->has_record = true;
    drain(pair);
    if (pair->state < HV_BREAKING) {
        hw_set_error("at the peer: %s", reason);
        hv_pair_break(pair);
    }
    if (pair->state == HV_STOPPING)
        recover(pair);
    return HAUL_OK;
}

int hv_pair_message(struct hv_conn *conn, enum hv_message type, struct hw_reader *in)
{
    unsigned index = hw_get_int(in, 1);

    if (index >= HV_MAX_PAIRS || (type != HV_OFFER && !conn->pairs[index]))
        return hv_malformed("number of a rail pair");
    if (type == HV_OFFER)
        return take_offer(conn, index, in);
    if (type == HV_FULL) {
        conn->pairs[index]->declined = conn->pairs[index]->optional;
        conn->full_until = hw_now() + FULL_FOR;
        return HAUL_OK;
    }
    return type == HV_ACCEPT ? take_accept(conn->pairs[index], in)
                             : take_stopped(conn->pairs[index], in);
}
