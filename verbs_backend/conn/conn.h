/*
 * A connection to one peer: its rail pairs, and the lanes that share them. Core calls every
 * operation of a connection under one lock, which this engine calls the connection's lock.
 *
 * The engine's folders, from the bottom up: device/ (NICs and their ports), memory/ (memory regions
 * and buffers), qp/ (queue pairs and completion queues), pair/ (rail pairs), direct/ and staged/
 * (the lanes), and conn/.
 */
#ifndef HV_CONN_H
#define HV_CONN_H

#include "verbs_backend/direct/rdma.h"
#include "verbs_backend/staged/gpu_staging.h"
#include "verbs_backend/staged/pipe.h"

#define HV_DEMANDS 12

/* A request to pair/pairing.c for rail pairs that can carry one kind of work. */
struct hv_demand {
    struct hv_rail_sets sets;
    bool wide;       /* the work has found its rail pairs busy, and wants more */
    unsigned batch;  /* while none is up: how many more to try */
    int64_t next_at; /* when to try them */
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
    unsigned activations; /* hv_engine.activations when this end last looked */

    /* At the initiator, for pairing.c. */
    uint32_t tried[HV_MAX_RAILS]; /* for each of our rails, the peer's that it was paired with */
    struct hv_demand demands[HV_DEMANDS];
    unsigned demand_count; /* counts all ever made; the newest replace the oldest */
    int64_t plan_at;       /* when to review the demands: 0 for now, INT64_MAX for never */
    int64_t full_until;    /* until then, the target declines optional rail pairs */
    unsigned write_qps;
    unsigned read_qps;

    struct hv_pair *pairs[HV_MAX_PAIRS]; /* at the target, NULL until offered */
    unsigned pair_count;
    uint64_t arrivals; /* counts what has been received on all of them */
    bool ready;
    bool failed;
    int64_t wanted_at;  /* when work last wanted a rail pair; retries stop a timeout later */
    int64_t stalled_at; /* since when work has waited for a rail pair or a retry, or 0 */

    struct hw_lane rdma_lane;
    struct hv_rdma *rdma; /* NULL at the target */
    struct hv_signal_slots signal_slots;
    struct hv_pipe pipes[HV_PIPES];
    struct hv_gpu_staging gpu_staging;
    bool has_partial;       /* some key of the peer's lacks a live rail, or has failed in use */
    void *msg;              /* at the target: the bytes of the last key that it exported */
    uint64_t gpus_to_flush; /* a bit for each GPU whose keys the peer has, and that needs it */
};

/* Returns the connection that a lane belongs to. */
static inline struct hv_conn *hv_conn_of(const struct hw_lane *lane)
{
    return lane->conn->priv;
}

/*
 * Notes that work cannot go on, unless that is already noted. If none completes within half of the
 * timeout, the connection fails. The caller holds the connection's lock.
 */
static inline void hv_conn_stalled(struct hv_conn *conn)
{
    if (!conn->stalled_at)
        conn->stalled_at = hw_now();
}

/*
 * Returns true if both ends have room for optional queue pairs. The caller holds the connection's
 * lock.
 */
static inline bool hv_conn_may_grow(const struct hv_conn *conn)
{
    return !hv_has_many_qps(conn->engine) && (!conn->full_until || hw_now() >= conn->full_until);
}

/* ---- conn.c ---- */

/* Returns a writer on `buffer` that already holds a message's type. */
struct hw_writer hv_message_on(enum hv_message type, void *buffer, size_t size);

/*
 * Sends a message to the peer's engine over the link. If that fails, it fails the connection. The
 * caller holds the connection's lock.
 */
void hv_conn_send(struct hv_conn *conn, const struct hw_writer *message);

/*
 * Fails the connection with `status` and hw_error(). Only the first failure counts. The caller
 * holds the connection's lock.
 */
void hv_conn_fail(struct hv_conn *conn, int status);

/* Sets the error text for a malformed `what` from the peer, and returns HAUL_EIO. */
int hv_malformed(const char *what);

/* ---- lanes.c ---- */

/*
 * Fills in the connection's three lanes and calls hw_conn_ready(). `first` is the initiator's first
 * working rail pair, from which the lanes' costs are estimated, and NULL at the target. The caller
 * holds the connection's lock.
 */
void hv_conn_ready(struct hv_conn *conn, const struct hv_pair *first);

/* ---- ops.c ---- */

/*
 * Implements conn_open(): records the live rails, and on the initiator sends their addresses. The
 * caller holds the connection's lock. Returns a status, which is HAUL_ENOPATH if no rail is live.
 */
int hv_conn_open(struct hw_conn *core);

/*
 * Implements conn_message(): passes the message to the part that it is for. The caller holds the
 * connection's lock. Returns a status, which is HAUL_EIO for a malformed message.
 */
int hv_conn_message(struct hw_conn *core, const struct hw_msg *message);

/*
 * Implements conn_progress(): polls completions, connects rail pairs and posts waiting work. The
 * caller holds the connection's lock. Returns true if it did any work.
 */
bool hv_conn_progress(struct hw_conn *core);

/*
 * Implements conn_arm(): asks for completion events, and polls once more. The caller holds the
 * connection's lock. Returns the nanoseconds until the next retry or timeout.
 */
int64_t hv_conn_arm(struct hw_conn *core);

/*
 * Implements conn_idle(): offers to free the pipes' rings. The caller holds the connection's lock.
 */
void hv_conn_idle(struct hw_conn *core);

/*
 * Implements conn_close(): has all queue pairs destroyed. The caller holds the connection's lock.
 * Returns HAUL_PENDING while one could still touch memory.
 */
int hv_conn_close(struct hw_conn *core);

/*
 * Implements conn_free(): returns the buffers to the pool and frees the connection. The caller
 * holds the connection's lock. Takes the engine's lock.
 */
void hv_conn_free(struct hw_conn *core);

#endif
