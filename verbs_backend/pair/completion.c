/* Takes a rail pair's completions, and hands each to the lane that it concerns. */
#include "verbs_backend/conn/conn.h"

#define POLL_BATCH 16
#define RECEIVE_BATCH 16

static void come_up(struct hv_pair *pair)
{
    struct hv_conn *conn = pair->conn;

    if (pair->warned)
        hw_log(HAUL_LOG_WARN, "verbs: %s reaches that peer again", pair->rail->name);
    pair->state = HV_UP;
    pair->proven = true;
    pair->warned = pair->failed = false;
    conn->plan_at = 0;
    pair->backoff = 0;
    pair->reason[0] = 0;
    if (conn->rdma)
        conn->rdma->changed = true;
    if (!conn->ready)
        hv_conn_ready(conn, pair);
}

static void sent(struct hv_pair *pair)
{
    struct hv_traffic *traffic = &pair->traffic;
    const struct hv_post *post = &pair->posts[traffic->completed++ % HV_MAX_POSTS];

    traffic->requests -= post->requests;
    traffic->load -= hv_load(post->bytes);
    hv_count(pair->rail, HV_BYTES, post->bytes);
    if (post->bytes || post->slice)
        pair->conn->stalled_at = 0;
    if (post->time)
        hv_pair_measure(pair, post);
    if (pair->conn->rdma)
        pair->conn->rdma->changed = true;
    if (post->slice)
        hv_slice_completed(post->slice);
}

static void received(struct hv_pair *pair, uint32_t immediate)
{
    uint32_t value = immediate & HV_VALUE_MASK;

    pair->traffic.received++;
    pair->last_arrival = ++pair->conn->arrivals;
    switch (immediate >> HV_KIND_SHIFT) {
    case HV_CHUNK:
        hv_chunk_arrived(&pair->conn->pipes[HV_HOST_PIPE], value);
        break;
    case HV_GPU_CHUNK:
        hv_chunk_arrived(&pair->conn->pipes[HV_GPU_PIPE], value);
        break;
    case HV_CREDIT:
        hv_credit_arrived(&pair->conn->pipes[HV_HOST_PIPE], value);
        break;
    case HV_GPU_CREDIT:
        hv_credit_arrived(&pair->conn->pipes[HV_GPU_PIPE], value);
        break;
    case HV_SIGNAL:
        hv_signal_arrived(pair, value);
        break;
    case HV_REPLY:
        hv_reply_arrived(pair, value);
        break;
    default:
        break;
    }
}

/* Requests that were only flushed may complete before the one that failed. */
static struct hv_completion cause_of(struct hv_pair *pair, struct hv_completion *wcs, int at,
                                     int count)
{
    struct hv_completion first = wcs[at];

    for (; count > 0; at = 0, count = hv_cq_slot_poll(&pair->qp->queues, wcs, POLL_BATCH))
        for (; at < count; at++)
            if (wcs[at].status != IBV_WC_SUCCESS && wcs[at].status != IBV_WC_WR_FLUSH_ERR)
                return wcs[at];
    return first;
}

static void failed(struct hv_pair *pair, struct hv_completion wc)
{
    const struct hv_traffic *traffic = &pair->traffic;
    bool is_out =
        (wc.id.post - traffic->completed) % HV_MAX_POSTS < traffic->posted - traffic->completed;
    struct hv_slice *slice = is_out && (wc.id.kind == HV_ID_WRITE || wc.id.kind == HV_ID_OTHER)
                                 ? pair->posts[wc.id.post % HV_MAX_POSTS].slice
                                 : NULL;

    hw_set_error("%s (vendor_err %#x)", hv_api.ibv_wc_status_str(wc.status), wc.value);

    bool keys_fault = slice && hv_slice_failed(slice, &wc);

    hv_pair_break(pair);
    pair->failed = !keys_fault;
}

static void post_receives(struct hv_pair *pair)
{
    unsigned count = pair->traffic.received;

    pair->traffic.received = 0;
    if (hv_qp_receive(pair->qp, count))
        hv_pair_break(pair);
}

bool hv_pair_poll(struct hv_pair *pair)
{
    struct hv_completion wcs[POLL_BATCH];
    int count = hv_cq_slot_poll(&pair->qp->queues, wcs, POLL_BATCH);

    if (count < 0) {
        hw_set_error("cannot poll a completion queue");
        hv_pair_break(pair);
        return true;
    }
    if (count)
        hv_count(pair->rail, HV_COMPLETIONS, count);
    /* Handling one may post, and a post that fails breaks the rail pair. */
    for (int i = 0; i < count && hv_pair_has_queues(pair); i++) {
        if (wcs[i].status != IBV_WC_SUCCESS) {
            failed(pair, cause_of(pair, wcs, i, count));
            return true;
        }
        if (pair->state == HV_PROBING)
            come_up(pair);
        if (wcs[i].id.kind == HV_ID_RECEIVE)
            received(pair, wcs[i].value);
        else
            sent(pair);
    }
    if (pair->traffic.replies)
        hv_replies_send(pair);
    if (pair->traffic.received >= RECEIVE_BATCH)
        post_receives(pair);
    return count;
}
