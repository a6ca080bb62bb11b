/*
 * A channel is core's side of one engine's connection in a session, and a lane queue is core's side
 * of one of its lanes. All their fields are under the session's lock.
 *
 * Each end sends HW_FRAME_CONN_CLOSE once, when its own side has stopped. The initiator fails the
 * batches that were out only when the target's frame has come, so a transfer that has failed
 * touches no memory on either side.
 */
#ifndef HW_CHANNEL_CHANNEL_H
#define HW_CHANNEL_CHANNEL_H

#include "plugin/core/state/session.h"

struct hw_part;
struct hw_stage;

/* A batch that a lane has been given, and what core must know when it comes back. */
struct hw_inflight {
    struct hw_batch batch;
    TAILQ_ENTRY(hw_inflight) entry;
    struct hw_part *part;
    struct hw_lane_queue *lane_queue;
    struct nt_host_guard *guard; /* the guard that the batch has entered, or NULL */
    uint64_t bytes;
    uint64_t work_ns;    /* how long it should take, by the lane's costs */
    bool carries_finish; /* staged: it carries the transfer's signal and notification */
};

struct hw_lane_queue {
    struct hw_lane *lane;
    struct hw_channel *channel;
    struct hw_stage *stage; /* NULL unless the lane is a pipe */
    /* For each priority: the parts with batches to give, served in turn. */
    TAILQ_HEAD(, hw_part) queues[HW_PRIORITIES];
    unsigned queued; /* how many parts are in `queues` */
    /* For each priority: how much work of higher ones has gone first since its last batch. */
    uint64_t passed_ns[HW_PRIORITIES];
    uint64_t inflight_ns;    /* the `work_ns` of the batches that the lane has */
    unsigned inflight_count; /* how many batches the lane has */
};

enum hw_channel_state {
    HW_CHANNEL_OPENING,
    HW_CHANNEL_READY,
    HW_CHANNEL_CLOSING,
    HW_CHANNEL_CLOSED
};

struct hw_channel {
    struct hw_conn conn;
    struct hw_session *session;
    int engine;
    enum hw_channel_state state;
    bool was_ready;
    bool sent_message;     /* this end's engine has sent a message */
    bool peer_closed;      /* the peer's HW_FRAME_CONN_CLOSE has come, or the link is down */
    bool peer_declined;    /* the peer lacks the engine, or its options rule it out */
    bool received_message; /* the peer's engine has sent a message */
    bool moved;            /* something has moved since the last tick */
    bool was_busy;         /* work was under way at the last tick */
    bool trimmed;          /* conn_idle() was called, and nothing has happened since */
    atomic_bool woken;     /* hw_conn_wake() was called since the last step */
    int64_t stalled_ns;    /* for how long nothing has moved */
    int status;            /* why it closes, with `reason` */
    char reason[HW_REASON_SIZE + 64];

    struct hw_lane_queue lane_queues[HW_MAX_LANES];
    TAILQ_HEAD(, hw_inflight) inflights;
    TAILQ_HEAD(, hw_inflight) spare_inflights;
    LIST_HEAD(, hw_part) routed; /* the parts that are routed over this channel */
    struct hw_index keys;        /* the initiator's; see initiator/keys.h */
    unsigned abandoned_asks;     /* at least as many as may yet be answered for dropped keys */
    unsigned importing;          /* keys that the engine has not made usable yet */
};

/* Returns the channel of an engine's connection. */
static inline struct hw_channel *hw_channel_of(struct hw_conn *conn)
{
    return HW_CONTAINER(conn, struct hw_channel, conn);
}

#define FOR_EACH_CHANNEL(channel, session)                                                         \
    for (int engine_ = 0; engine_ < HW_ENGINES; engine_++)                                         \
        if (((channel) = (session)->channels[engine_]))

/* Returns the position of the lane among those of its connection. */
static inline unsigned hw_lane_index(const struct hw_lane_queue *lane_queue)
{
    return (unsigned)(lane_queue - lane_queue->channel->lane_queues);
}

/* Returns the session of an engine's connection. It takes no new reference. */
struct hw_session *hw_session_of(struct hw_conn *conn);

/*
 * Begins to close each of the session's channels, with hw_error() as the reason. The caller holds
 * the session's lock.
 */
void hw_channels_fail(struct hw_session *session, int status);

/* Returns whether the session has a channel, in any state. The caller holds the session's lock. */
bool hw_channels_any(const struct hw_session *session);

/*
 * Returns whether no channel is still stopping its own side. The caller holds the session's lock.
 */
bool hw_channels_are_closed(const struct hw_session *session);

/* Writes the start of a frame about a key: the engine, the lane and the region's id. */
void hw_key_put_header(struct hw_writer *out, const struct hw_lane_queue *lane_queue, uint64_t id);

/*
 * Reads what hw_key_put_header() wrote, and stores the region's id. The caller holds the session's
 * lock. Returns the lane's queue, or NULL if its channel has begun to close or the header is
 * malformed.
 */
struct hw_lane_queue *hw_key_get_header(struct hw_session *session, struct hw_reader *in,
                                        uint64_t *id);

#endif
