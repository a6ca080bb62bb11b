/* What core calls on a connection: opening, messages, progress, sleep and closing. */
#include <stdlib.h>

#include "plugin/base/text.h"
#include "verbs_backend/conn/conn.h"

static void note_rails(struct hv_conn *conn)
{
    const struct hv_engine *engine = conn->engine;

    conn->activations = engine->activations;
    for (unsigned i = 0; i < engine->rail_count; i++) {
        struct hv_rail *rail = engine->rails[i];

        conn->locals[i] = hv_rail_seen(rail).address;
        pthread_mutex_lock(&rail->lock);
        conn->generations[i] = rail->generation;
        if (rail->state == HV_RAIL_LIVE)
            conn->local_rails |= 1u << i;
        else
            conn->locals[i].families = 0;
        pthread_mutex_unlock(&rail->lock);
    }
}

static int fail_without_rails(const struct hv_engine *engine)
{
    char why[HW_ERROR_SIZE] = "";

    for (unsigned i = 0; i < engine->rail_count; i++) {
        pthread_mutex_lock(&engine->rails[i]->lock);
        hw_text_append(why, sizeof(why), "%s%s", i ? "; " : "", engine->rails[i]->unused);
        pthread_mutex_unlock(&engine->rails[i]->lock);
    }
    return hw_fail(HAUL_ENOPATH, "no rail is usable yet: %s", why);
}

static int send_rails(struct hv_conn *conn)
{
    const struct hv_engine *engine = conn->engine;
    uint8_t buffer[16 + HV_MAX_RAILS * sizeof(struct hv_address)];
    struct hw_writer out = hv_message_on(HV_RAILS, buffer, sizeof(buffer));

    hw_put_int(&out, engine->rail_count, 1);
    for (unsigned i = 0; i < engine->rail_count; i++)
        hv_address_put(&out, &conn->locals[i]);
    hw_put_int(&out, conn->local_rails, 4);
    hw_put_int(&out, engine->preferred_rails, 4);
    for (unsigned i = 0; i < engine->rail_count; i++)
        hw_put_int(&out, conn->locals[i].position, 1);
    return hw_conn_send(conn->core, &(struct hw_msg){buffer, out.used});
}

/* No transfer has said yet what it needs, so this aims at the memory most likely to move. */
static int start_pairing(struct hv_conn *conn)
{
    if (!hv_pair_possible(conn, UINT32_MAX, UINT32_MAX))
        return hw_fail(HAUL_ENOPATH, "no rail shares a link layer and an IP version with the peer");
    hv_pairs_want(conn,
                  &(struct hv_rail_sets){UINT32_MAX, UINT32_MAX, conn->engine->preferred_rails,
                                         conn->remote_preferred},
                  false);
    return HAUL_OK;
}

static int take_rails(struct hv_conn *conn, struct hw_reader *in)
{
    unsigned count = hw_get_int(in, 1);

    if (conn->remote_count || !count || count > HV_MAX_RAILS)
        return hv_malformed("list of rails");
    for (unsigned i = 0; i < count; i++)
        hv_address_get(in, &conn->remotes[i]);
    conn->remote_rails = conn->remote_preferred = UINT32_MAX >> (HV_MAX_RAILS - count);
    conn->remote_rails &= hw_get_int(in, 4);
    conn->remote_preferred &= hw_get_int(in, 4);
    for (unsigned i = 0; i < count; i++)
        conn->remotes[i].position = hw_get_int(in, 1);
    if (in->bad)
        return hv_malformed("list of rails");
    conn->remote_count = count;
    if (conn->core->initiator)
        return start_pairing(conn);
    hv_conn_ready(conn, NULL);
    return send_rails(conn);
}

int hv_conn_open(struct hw_conn *core)
{
    struct hv_engine *engine = core->engine->priv;
    struct hv_conn *conn = calloc(1, sizeof(*conn));

    if (!conn)
        return hw_no_memory("a verbs connection");
    conn->core = core;
    conn->engine = engine;
    for (unsigned i = 0; i < HV_PIPES; i++)
        conn->pipes[i] = (struct hv_pipe){.conn = conn, .index = i};
    note_rails(conn);

    int status = conn->local_rails ? HAUL_OK : fail_without_rails(engine);

    if (!status && core->initiator) {
        conn->rdma = hv_rdma_new();
        status = conn->rdma ? send_rails(conn) : hw_no_memory("a verbs connection");
    }
    if (status) {
        free(conn->rdma);
        free(conn);
        return status;
    }
    core->priv = conn;
    pthread_mutex_lock(&engine->lock);
    LIST_INSERT_HEAD(&engine->conns, conn, in_engine);
    pthread_mutex_unlock(&engine->lock);
    return HAUL_OK;
}

int hv_conn_message(struct hw_conn *core, const struct hw_msg *message)
{
    struct hv_conn *conn = core->priv;
    struct hw_reader in = hw_reader_on(message->data, message->length);
    enum hv_message type = hw_get_int(&in, 1);

    if (type == HV_RAILS)
        return take_rails(conn, &in);
    if (!conn->remote_count)
        return hv_malformed("first message");
    if ((type >= HV_OFFER && type <= HV_STOPPED) || type == HV_FULL)
        return hv_pair_message(conn, type, &in);
    if (type >= HV_RING_ASK && type <= HV_RING_ANSWER)
        return hv_ring_message(&conn->pipes[HV_HOST_PIPE], type, &in);
    if (type > HV_RING_ANSWER && type < HV_STAGING_ASK)
        return hv_ring_message(&conn->pipes[HV_GPU_PIPE], type - HV_NEXT_PIPE_MESSAGES, &in);
    if (type >= HV_STAGING_ASK && type <= HV_STAGING_DROP)
        return hv_gpu_staging_message(conn, type, &in);
    core->outdated |= type == HV_RENEW;
    return HAUL_OK;
}

/* Has the connection replaced, since its keys do not cover a rail that has become live. */
static void ask_for_new_conn(struct hv_conn *conn)
{
    uint8_t buffer[1];
    struct hw_writer out = hv_message_on(HV_RENEW, buffer, sizeof(buffer));

    conn->activations = conn->engine->activations;
    if (conn->core->initiator)
        conn->core->outdated = true;
    else
        hv_conn_send(conn, &out);
}

static void fail_without_pairs(struct hv_conn *conn, int status)
{
    char why[HW_ERROR_SIZE] = "";

    for (unsigned i = 0; i < conn->pair_count; i++) {
        const struct hv_pair *pair = conn->pairs[i];

        if (pair && pair->reason[0] && !strstr(why, pair->rail->name))
            hw_text_append(why, sizeof(why), "%s%s: %s", why[0] ? "; " : "", pair->rail->name,
                           pair->reason);
    }
    hv_conn_fail(conn, hw_fail(status, "no rail reaches the peer: %s", why));
}

/*
 * Returns the time at which a stalled connection fails. Core counts our attempts to reconnect as
 * progress, so its own timeout would never expire. This takes half of the timeout, since noticing a
 * silent rail has already taken up to a quarter.
 */
static int64_t give_up_time(const struct hv_conn *conn)
{
    return conn->stalled_at + conn->core->engine->timeout_ns / 2;
}

static bool has_work(const struct hv_conn *conn)
{
    for (unsigned i = 0; i < HV_PIPES; i++)
        if (conn->pipes[i].out.next != conn->pipes[i].out.credited)
            return true;
    return conn->rdma && !TAILQ_EMPTY(&conn->rdma->jobs);
}

static void check_pairs(struct hv_conn *conn)
{
    if (conn->rdma && !conn->ready && conn->pair_count &&
        !hv_pair_possible(conn, UINT32_MAX, UINT32_MAX))
        fail_without_pairs(conn, HAUL_ENOPATH);
    if (!conn->stalled_at)
        return;
    if (!has_work(conn))
        conn->stalled_at = 0;
    else if (hw_now() >= give_up_time(conn))
        fail_without_pairs(conn, HAUL_EIO);
}

bool hv_conn_progress(struct hw_conn *core)
{
    struct hv_conn *conn = core->priv;
    bool worked = false;

    if (conn->failed)
        return false;
    if (conn->activations != atomic_load_explicit(&conn->engine->activations, memory_order_relaxed))
        ask_for_new_conn(conn);
    /* Each agent starts at another rail pair, so that not all connect the same rail first. */
    for (unsigned i = 0, count = conn->pair_count; i < count; i++) {
        struct hv_pair *pair = conn->pairs[(i + (uint8_t)core->engine->agent_id) % count];

        if (pair && pair->traffic.held)
            worked |= hv_signals_retry(pair);
        if (pair && hv_pair_has_queues(pair))
            worked |= hv_pair_poll(pair);
        if (pair && (pair->state != HV_UP || pair->qp->port_down))
            worked |= hv_pair_advance(pair);
    }
    if (conn->rdma && hv_pairs_plan(conn)) {
        hv_jobs_review(conn);
        worked = true;
    }
    if (conn->rdma)
        worked |= hv_rdma_progress(conn);
    for (unsigned i = 0; i < HV_PIPES; i++)
        worked |= hv_pipe_progress(&conn->pipes[i]);
    worked |= hv_gpu_staging_progress(conn);
    check_pairs(conn);
    return worked;
}

static void arm_pair(struct hv_pair *pair)
{
    if (hv_pair_has_queues(pair) && hv_cq_slot_arm(&pair->qp->queues, pair->conn->core))
        hv_pair_break(pair);
}

int64_t hv_conn_arm(struct hw_conn *core)
{
    struct hv_conn *conn = core->priv;

    if (conn->failed)
        return HW_SLEEP_FOREVER;
    for (unsigned i = 0; i < conn->pair_count; i++)
        if (conn->pairs[i])
            arm_pair(conn->pairs[i]);
    /* What completed before the arming raises no event. */
    if (hv_conn_progress(core))
        return 0;

    int64_t until =
        (int64_t)hw_min(hv_gpu_staging_due(conn), conn->rdma ? conn->plan_at : INT64_MAX);

    for (unsigned i = 0; i < conn->pair_count; i++)
        if (conn->pairs[i] && hv_pair_will_retry(conn->pairs[i]))
            until = (int64_t)hw_min(until, hv_pair_retry_time(conn->pairs[i]));
    if (conn->stalled_at)
        until = (int64_t)hw_min(until, give_up_time(conn));
    if (until == INT64_MAX)
        return HW_SLEEP_FOREVER;
    until -= hw_now();
    return until > 0 ? until : 0;
}

void hv_conn_idle(struct hw_conn *core)
{
    struct hv_conn *conn = core->priv;

    for (unsigned i = 0; i < HV_PIPES; i++)
        hv_ring_idle(&conn->pipes[i]);
}

int hv_conn_close(struct hw_conn *core)
{
    struct hv_conn *conn = core->priv;
    int status = HAUL_OK;

    conn->failed = true;
    for (unsigned i = 0; i < conn->pair_count; i++) {
        struct hv_pair *pair = conn->pairs[i];

        if (!pair || !pair->qp)
            continue;
        if (hv_qp_end(pair->qp, pair->state >= HV_PROBING))
            pair->qp = NULL;
        else
            status = HAUL_PENDING;
    }
    return status;
}

void hv_conn_free(struct hw_conn *core)
{
    struct hv_conn *conn = core->priv;

    pthread_mutex_lock(&conn->engine->lock);
    LIST_REMOVE(conn, in_engine);
    pthread_mutex_unlock(&conn->engine->lock);
    for (unsigned i = 0; i < conn->pair_count; i++)
        free(conn->pairs[i]);
    for (unsigned i = 0; i < HV_PIPES; i++)
        hv_rings_free(&conn->pipes[i]);
    hv_gpu_staging_free(conn);
    free(conn->msg);
    free(conn->rdma);
    free(conn);
}
