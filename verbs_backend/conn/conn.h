/*
 * A connection to one peer: its rail pairs, and the lanes that share them.
 *
 * The engine's files call one way. From the lowest: conn, slice, pair, queue, pairing, pick,
 * signal, pipe_setup, jobs, gpu_staging, pipe, rdma, lanes, completion, pair_setup, conn_ops,
 * engine.
 */
#ifndef HV_CONN_H
#define HV_CONN_H

#include "verbs_backend/direct/rdma.h"
#include "verbs_backend/staged/gpu_staging.h"
#include "verbs_backend/staged/pipe.h"

#define HV_DEMANDS 12

/* What some work has asked of pairing.c. */
struct hv_demand {
    struct hv_rail_sets sets;
    bool wide;       /* it has found its rail pairs busy */
    unsigned batch;  /* while none is up: how many more to try */
    int64_t next_at; /* and when */
};

struct hv_conn {
    struct hw_conn *core;
    struct hv_engine *engine;
    LIST_ENTRY(hv_conn) in_engine;

    /* The rails of both ends, as they were at the start. Only those that were live are used. */
    struct hv_address locals[HV_MAX_RAILS];
    struct hv_address remotes[HV_MAX_RAILS];
    unsigned generations[HV_MAX_RAILS];
    unsigned remote_count;
    uint32_t local_rails;
    uint32_t remote_rails;
    uint32_t remote_preferred;
    unsigned activations; /* the engine's count, when this end last looked */

    /* At the initiator, for pairing.c. */
    uint32_t tried[HV_MAX_RAILS]; /* for each of our rails, the peer's that it was paired with */
    struct hv_demand demands[HV_DEMANDS];
    unsigned demand_count; /* including those that have made room for others */
    int64_t plan_at;       /* when to look at them again: 0 for now, or INT64_MAX */
    int64_t full_until;    /* the target declines optional rail pairs */
    unsigned write_qps;
    unsigned read_qps;

    struct hv_pair *pairs[HV_MAX_PAIRS]; /* at the target, NULL until offered */
    unsigned pair_count;
    uint64_t arrivals; /* counts what has been received on all of them */
    bool ready;
    bool failed;
    int64_t wanted_at;  /* when work last wanted a rail pair; retries stop a timeout later */
    int64_t stalled_at; /* since when work has been in trouble and none has finished, or 0 */

    struct hw_lane rdma_lane;
    struct hv_rdma *rdma; /* NULL at the target */
    struct hv_signal_slots signal_slots;
    struct hv_pipe pipes[HV_PIPES];
    struct hv_gpu_staging gpu_staging;
    bool has_partial;       /* some key of the peer's lacks a live rail, or has failed in use */
    void *msg;              /* at the target: the bytes of the last key that it exported */
    uint64_t gpus_to_flush; /* a bit for each GPU whose keys the peer has, and that needs it */
};

static inline struct hv_conn *hv_conn_of(const struct hw_lane *lane)
{
    return lane->conn->priv;
}

static inline void hv_conn_stalled(struct hv_conn *conn)
{
    if (!conn->stalled_at)
        conn->stalled_at = hw_now();
}

/* Whether both ends have room for queue pairs that they could do without. */
static inline bool hv_conn_may_grow(const struct hv_conn *conn)
{
    return !hv_has_many_qps(conn->engine) && (!conn->full_until || hw_now() >= conn->full_until);
}

/* conn.c */
/* Starts a message in `buffer`. */
struct hw_writer hv_message_on(enum hv_message type, void *buffer, size_t size);
/* Sends it over the session's link. If that fails, so does the connection. */
void hv_conn_send(struct hv_conn *conn, const struct hw_writer *message);
void hv_conn_fail(struct hv_conn *conn, int status);
/* Sets the error for a bad message of this kind, and returns HAUL_EIO. */
int hv_malformed(const char *what);

/* lanes.c */
/* `first` is the initiator's first rail pair that works, and NULL at the target. */
void hv_conn_ready(struct hv_conn *conn, const struct hv_pair *first);

/* ops.c: the conn_* operations of plugin/engine/engine.h */
int hv_conn_open(struct hw_conn *core);
int hv_conn_message(struct hw_conn *core, const struct hw_msg *message);
bool hv_conn_progress(struct hw_conn *core);
int64_t hv_conn_arm(struct hw_conn *core);
void hv_conn_idle(struct hw_conn *core);
int hv_conn_close(struct hw_conn *core);
void hv_conn_free(struct hw_conn *core);

#endif
