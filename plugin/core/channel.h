/*
 * A channel is core's side of one engine's connection in a session, and a track its side of a lane.
 * Everything here needs the session's lock.
 *
 * Each end sends HW_FRAME_CONN_CLOSE once, when its own side has stopped. The initiator fails the
 * batches that were out only when the target's has come, so a failed transfer touches no memory.
 */
#ifndef HW_CHANNEL_H
#define HW_CHANNEL_H

#include "plugin/core/session.h"

struct hw_part;
struct hw_stage;

/* A batch, and what core knows of it. */
struct hw_flight {
    struct hw_batch batch;
    TAILQ_ENTRY(hw_flight) entry;
    struct hw_part *part;
    struct hw_track *track;
    struct nt_gate *gate; /* that it is inside, or NULL */
    uint64_t bytes;
    bool carries_finish; /* staged: the transfer's signal and notification ride with it */
};

struct hw_track {
    struct hw_lane *lane;
    struct hw_channel *channel;
    struct hw_stage *stage;      /* for a pipe */
    TAILQ_HEAD(, hw_part) queue; /* parts with batches to give, served in turn */
    unsigned flying;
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
    bool spoke; /* we have sent a message */
    bool peer_closed;
    bool moved;    /* since the last tick */
    bool was_busy; /* at the last tick */
    bool rested;   /* conn_idle() was called, and nothing has happened since */
    atomic_bool woken;
    int64_t still_ns;
    int status;
    char reason[HW_REASON_SIZE + 64];

    struct hw_track tracks[HW_MAX_LANES];
    TAILQ_HEAD(, hw_flight) flights;
    TAILQ_HEAD(, hw_flight) spare_flights;
    LIST_HEAD(, hw_part) routed;
    struct hw_array grants;
    unsigned importing; /* keys that the engine has not made usable yet */
};

static inline struct hw_channel *hw_channel_of(struct hw_conn *conn)
{
    return HW_CONTAINER(conn, struct hw_channel, conn);
}

/*
 * The initiator's ready channel, for a transfer posted at `posted_at`. HAUL_PENDING while it opens,
 * which only begins with `may_wait`, since loading an engine takes long.
 */
int hw_channel_get(struct hw_session *session, int engine, int64_t posted_at, bool may_wait,
                   struct hw_channel **channel);
void hw_channel_on_message(struct hw_session *session, struct hw_reader *in,
                           const struct nt_frame *frame);
void hw_channel_on_close(struct hw_session *session, struct hw_reader *in);
/* Goes on closing it, and frees it in the end. True if anything happened. */
bool hw_channel_close(struct hw_channel *channel);

/* Over all of a session's channels. */
bool hw_channels_step(struct hw_session *session);
int64_t hw_channels_arm(struct hw_session *session);
/* True if one of them waits for the peer. */
bool hw_channels_tick(struct hw_session *session, int64_t elapsed_ns);
bool hw_channels_need_ticks(const struct hw_session *session);
/* With hw_error() as the reason. */
void hw_channels_fail(struct hw_session *session, int status);
/* The link is down, so no word from the peer is awaited. */
void hw_channels_close(struct hw_session *session);
bool hw_channels_any(const struct hw_session *session);
/* Whether our side of each has stopped. */
bool hw_channels_are_closed(const struct hw_session *session);
/* Target: stops staged requests that have lost their access. False while the GPU still runs one. */
bool hw_channels_drop_jobs(struct hw_session *session);
/* Target: makes direct writes visible to the GPU. */
int hw_channels_settle(struct hw_session *session);

/* Initiator: gives the lanes as many batches as they take. True if it gave any. */
bool hw_tracks_pump(struct hw_channel *channel);

#endif
