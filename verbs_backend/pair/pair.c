/* Makes a rail pair, and takes it down when it breaks. */
#include <stdio.h>
#include <stdlib.h>

#include "verbs_backend/conn/conn.h"

#define FIRST_BACKOFF (50 * HW_MS)
#define LAST_BACKOFF HW_SECOND
#define UNLIKELY_BACKOFF (10 * HW_SECOND) /* for two rails that are unlikely to meet */

int hv_pair_add(struct hv_conn *conn, unsigned index, unsigned local, unsigned remote)
{
    struct hv_pair *pair = calloc(1, sizeof(*pair));

    if (!pair)
        return hw_no_memory("a rail pair");
    pair->conn = conn;
    pair->rail = conn->engine->rails[local];
    pair->index = index;
    pair->remote = remote;

    struct hv_port port = hv_rail_seen(pair->rail);

    pair->mean_load_ns = pair->last_load_ns = pair->line_byte_ns = 8 / hv_port_gbit(&port.attr);
    pair->retry_at = conn->wanted_at = hw_now();
    TAILQ_INIT(&pair->slices);
    free(conn->pairs[index]);
    conn->pairs[index] = pair;
    conn->pair_count = hw_max(conn->pair_count, index + 1);
    return HAUL_OK;
}

int64_t hv_pair_retry_time(const struct hv_pair *pair)
{
    return pair->retry_at + (pair->failed && !pair->urgent ? UNLIKELY_BACKOFF : 0);
}

bool hv_pair_will_retry(const struct hv_pair *pair)
{
    const struct hw_conn *core = pair->conn->core;

    return pair->state == HV_DOWN && pair->wanted &&
           hv_pair_retry_time(pair) - pair->conn->wanted_at < core->engine->timeout_ns;
}

void hv_pair_back_off(struct hv_pair *pair)
{
    pair->state = HV_DOWN;
    pair->retry_at = hw_now() + pair->backoff;
    pair->backoff =
        pair->backoff ? (int64_t)hw_min(2 * pair->backoff, LAST_BACKOFF) : FIRST_BACKOFF;
    pair->conn->plan_at = 0;
}

/* Writes which signals were applied here, for hv_signal_slots_recover() at the peer. */
static void put_slots(struct hw_writer *out, const struct hv_signal_slots *slots)
{
    hw_put(out, slots->handled, sizeof(slots->handled));
    hw_put(out, slots->errors, HV_SIGNAL_SLOTS);
}

/* Writes which chunks have arrived here, for hv_pipe_recover() at the peer. */
static void put_pipe(struct hw_writer *out, const struct hv_pipe *pipe)
{
    hw_put_int(out, pipe->in.next, 4);
    hw_put_int(out, pipe->in.arrived, 4);
}

static void send_stopped(struct hv_pair *pair)
{
    uint8_t buffer[512];
    struct hw_writer out = hv_message_on(HV_STOPPED, buffer, sizeof(buffer));

    hw_put_int(&out, pair->index, 1);
    hw_put_text(&out, pair->reason);
    put_slots(&out, &pair->conn->signal_slots);
    for (unsigned i = 0; i < HV_PIPES; i++)
        put_pipe(&out, &pair->conn->pipes[i]);
    hv_conn_send(pair->conn, &out);
    pair->state = HV_STOPPING;
}

/*
 * Warns only of a rail pair that was expected to work and does not come up. One that breaks and
 * reconnects at once, as after a revoked key, is not worth a warning, and neither is a first try
 * between two unlikely rails.
 */
static void log_break(struct hv_pair *pair)
{
    const struct hv_conn *conn = pair->conn;

    if (pair->state != HV_UP && conn->rdma && conn->ready && !pair->warned && !pair->declined &&
        (pair->proven || pair->expected)) {
        hw_log(HAUL_LOG_WARN, "verbs: %s does not reach a peer: %s", pair->rail->name,
               pair->reason);
        pair->warned = true;
    }
    hw_log(HAUL_LOG_DEBUG, "verbs: rail pair %u, from %s to the peer's rail %u, broke: %s",
           pair->index, pair->rail->name, pair->remote, pair->reason);
}

void hv_pair_break(struct hv_pair *pair)
{
    bool known_to_peer = pair->state > HV_CREATING || !pair->conn->core->initiator;

    snprintf(pair->reason, sizeof(pair->reason), "%s", hw_error());
    log_break(pair);
    if (pair->state == HV_UP) {
        hv_count(pair->rail, HV_ERRORS, 1);
        pair->conn->wanted_at = hw_now();
    }
    pair->failed = true;
    pair->conn->plan_at = 0;
    pair->traffic = (struct hv_traffic){0};
    if (pair->qp && !hv_qp_end(pair->qp, hv_pair_has_queues(pair))) {
        pair->state = HV_BREAKING;
        return;
    }
    pair->qp = NULL;
    if (known_to_peer)
        send_stopped(pair);
    else
        hv_pair_back_off(pair);
}

bool hv_pair_broken(struct hv_pair *pair)
{
    if (pair->qp->busy || !hv_qp_end(pair->qp, true))
        return false;
    pair->qp = NULL;
    send_stopped(pair);
    return true;
}
