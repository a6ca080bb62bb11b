/* Posts work requests to a rail pair's send queue, and keeps count of its room. */
#include <arpa/inet.h>

#include "verbs_backend/conn/conn.h"

/* Control messages in a row that ask for no completion. */
#define MAX_SILENT 16
#define CONTROL_RESERVE 32 /* requests that bulk data leaves for replies and credits */

unsigned hv_pair_room(const struct hv_pair *pair)
{
    const struct hv_traffic *traffic = &pair->traffic;

    if (traffic->posted - traffic->completed >= HV_MAX_POSTS - CONTROL_RESERVE ||
        traffic->requests >= HV_SEND_DEPTH - CONTROL_RESERVE)
        return 0;
    return HV_SEND_DEPTH - CONTROL_RESERVE - traffic->requests;
}

static void ring_doorbell(struct hv_pair *pair, struct ibv_send_wr *requests, unsigned count)
{
    struct ibv_send_wr *bad;

    pair->traffic.requests += count;
    hv_count(pair->rail, HV_WORK_REQUESTS, count);
    hv_count(pair->rail, HV_DOORBELLS, 1);
    errno = ibv_post_send(pair->qp->queues.qp, requests, &bad);
    if (errno) {
        hw_set_error("cannot post work requests: %m");
        hv_pair_break(pair);
    }
}

static void record(struct hv_pair *pair, unsigned count, struct hv_slice *slice, uint32_t bytes)
{
    struct hv_traffic *traffic = &pair->traffic;

    traffic->load += hv_load(bytes);
    pair->posts[traffic->posted++ % HV_MAX_POSTS] = (struct hv_post){
        .slice = slice,
        /* With one rail pair there is nothing to choose, and no need to know the time. */
        .time = pair->conn->pair_count > 1 && bytes ? hw_now() : 0,
        .load = traffic->load,
        .bytes = bytes,
        .requests = count + traffic->silent,
    };
    traffic->silent = 0;
}

void hv_pair_post(struct hv_pair *pair, struct ibv_send_wr *requests, unsigned count,
                  struct hv_slice *slice, uint32_t bytes)
{
    union hv_id write = {.cq_slot = pair->qp->queues.cq_slot,
                         .kind = HV_ID_WRITE,
                         .post = pair->traffic.posted % HV_MAX_POSTS};
    union hv_id other = write;

    other.kind = HV_ID_OTHER;
    for (unsigned i = 0; i < count; i++) {
        requests[i].wr_id |= requests[i].opcode == IBV_WR_RDMA_WRITE ? write.word : other.word;
        requests[i].next = i + 1 < count ? &requests[i + 1] : NULL;
    }
    requests[count - 1].send_flags |= IBV_SEND_SIGNALED;
    record(pair, count, slice, bytes);
    ring_doorbell(pair, requests, count);
}

bool hv_pair_send_immediate(struct hv_pair *pair, uint32_t immediate)
{
    struct hv_traffic *traffic = &pair->traffic;
    struct ibv_send_wr request = {
        .wr_id = (union hv_id){.cq_slot = pair->qp->queues.cq_slot, .kind = HV_ID_CONTROL}.word,
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .imm_data = htonl(immediate),
        .wr.rdma = {pair->qp->peer.page, pair->qp->peer.page_key},
    };

    if (traffic->requests == HV_SEND_DEPTH || traffic->posted - traffic->completed == HV_MAX_POSTS)
        return false;
    /*
     * Ask for a completion now and then: only that frees room in the queue, but each may wake a
     * sleeping thread.
     */
    if (traffic->silent == MAX_SILENT) {
        request.send_flags = IBV_SEND_SIGNALED;
        record(pair, 1, NULL, 0);
    } else {
        traffic->silent++;
    }
    ring_doorbell(pair, &request, 1);
    return true;
}

void hv_pair_probe(struct hv_pair *pair)
{
    const struct hv_qp *qp = pair->qp;
    struct ibv_sge sge = {qp->self.page, HV_PAGE_SIZE, qp->page_mr->lkey};
    /*
     * The first probe writes the whole page, because a path that drops long packets is no path.
     * Later ones are empty: the page then holds signals.
     */
    struct ibv_send_wr request = {
        .sg_list = &sge,
        .num_sge = pair->state == HV_PROBING,
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .imm_data = htonl(hv_immediate(HV_PROBE, 0)),
        .wr.rdma = {qp->peer.page, qp->peer.page_key},
    };

    hv_pair_post(pair, &request, 1, NULL, 0);
}
