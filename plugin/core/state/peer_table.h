/*
 * The peer table lists an agent's sessions, and keeps what is true of a peer across them. A session
 * is inbound if the peer has opened it, so that this agent is its target.
 */
#ifndef HW_STATE_PEER_TABLE_H
#define HW_STATE_PEER_TABLE_H

#include "notify/listener.h"
#include "plugin/base/array.h"
#include "plugin/base/index.h"
#include "plugin/core/state/engines.h"
#include "plugin/core/state/priority.h"

struct hw_agent;
struct hw_session;

/* What metrics() reports of one engine. */
struct hw_xfer_stats {
    uint64_t bytes;
    uint64_t transfers;
    uint64_t errors;
    uint64_t retries;
    uint64_t latency_ns;
};

/* One deep tree would miss the cache at each level, since every node lies in another session. */
#define HW_PEER_TABLE_BUCKETS 512

struct hw_peer_table {
    pthread_mutex_t lock;
    /* A session's handle keeps it alive, and is retired only after the session has left these. */
    struct hw_index sessions; /* by serial, which is the order of their creation */
    /*
     * By the peer's id, then the serial. Ids are random, so their low bits share them out evenly.
     */
    struct hw_index by_peer[HW_PEER_TABLE_BUCKETS];
    uint64_t last_serial;
    unsigned counts[2];             /* of the sessions as a target, and as an initiator */
    struct hw_array access_revoked; /* the sorted ids of revoked peers */
    struct hw_index stale_rkeys;    /* see stale_rkeys.h */
    /*
     * The statistics of ended sessions by engine. The last counts transfers that no engine moved.
     */
    struct hw_xfer_stats past[HW_ENGINES + 1];
    struct hw_latencies past_latencies;
};

/* Frees what the table keeps about past peers, when the agent is freed. */
void hw_peer_table_free(struct hw_peer_table *peer_table);

/* Begins the agent's destruction: no session is added from now on. Takes the peer table's lock. */
void hw_peer_table_close(struct hw_agent *agent);

/* Returns whether all sessions have ended. Takes the peer table's lock. */
bool hw_peer_table_is_empty(struct hw_agent *agent);

/*
 * Returns a reference to the next session with one peer, or with HW_ALL_PEERS with any. Returns
 * NULL after the last. Start `*cursor` at 0. Takes the peer table's lock, and does not keep it
 * between two calls.
 */
struct hw_session *hw_peer_table_next(struct hw_agent *agent, uint64_t peer_id, uint64_t *cursor);

#define HW_ALL_PEERS 0

/* Runs the next statement for each such session. To leave the loop early, put the session first. */
#define FOR_EACH_SESSION(session, agent, peer_id)                                                  \
    for (uint64_t cursor_ = 0; ((session) = hw_peer_table_next(agent, peer_id, &cursor_));         \
         hw_session_put(session))

/*
 * Stores a reference to the session in which this agent is the initiator towards `contact`. If
 * there is none it makes one, whose state is LOST until it is dialled. Takes the peer table's lock.
 * Returns HAUL_OK or an error.
 */
int hw_peer_table_begin_load(struct hw_agent *agent, const struct nt_contact *contact,
                             struct hw_session **session);

/*
 * Ends a hw_peer_table_begin_load() that succeeded. Takes the peer table's lock. Returns true if
 * the session must be removed, because all its loads have failed and the program never got its
 * handle.
 */
bool hw_peer_table_end_load(struct hw_session *session, bool succeeded);

/*
 * Stores a reference to the session for an incoming connection: the one that it resumes, or a new
 * one. The caller holds the peer table's lock. Returns HAUL_OK or an error.
 */
int hw_peer_table_get_inbound(struct hw_agent *agent, const struct nt_conn_request *request,
                              struct hw_session **out);

/*
 * Makes the events of a peer's inbound sessions carry their own handles again. While the program
 * has loaded that peer, they carry the handle of `session`, so call this when that is removed or
 * lost. Takes the peer table's lock.
 */
void hw_peer_table_unshare_handle(struct hw_session *session);

/*
 * Marks the peer's older inbound sessions as superseded, when this one starts to transfer. Their
 * late writes could otherwise land on top of newer ones. Takes the peer table's lock.
 */
void hw_peer_table_supersede(struct hw_session *session);

/*
 * Sets whether that peer's future sessions begin with their access revoked. Takes the peer table's
 * lock. Returns HAUL_OK or an error.
 */
int hw_peer_table_set_revoked(struct hw_agent *agent, uint64_t peer_id, bool access_revoked);

/* Adds each counter of `more` to `sum`. */
void hw_xfer_stats_add(struct hw_xfer_stats *sum, const struct hw_xfer_stats *more);

/*
 * Takes an ended session out of the table, and keeps its statistics. The caller holds the session's
 * lock.
 */
void hw_peer_table_remove(struct hw_session *session);

/*
 * Queues HAUL_EVENT_PEER_ARRIVED, if the agent asked for peer events and no other session of this
 * peer has reported it. The caller holds the session's lock.
 */
void hw_peer_table_report_arrival(struct hw_session *session);

/*
 * Queues HAUL_EVENT_PEER_LOST, if the agent asked for peer events. A peer with several sessions
 * gets one such event. The caller holds the session's lock.
 */
void hw_peer_table_report_loss(struct hw_session *session);

#endif
