/*
 * The peer table lists an agent's sessions, and keeps what is true of a peer across them. An
 * inbound peer is a peer's session in which this agent is the target. Each function takes the peer
 * table's lock unless it says otherwise.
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
    /* By the peer's id, then the serial. Ids are random, so their low bits share them out evenly.
     */
    struct hw_index by_peer[HW_PEER_TABLE_BUCKETS];
    uint64_t last_serial;
    unsigned counts[2]; /* of the sessions as a target, and as an initiator */
    struct hw_array
        access_revoked;          /* the ids of the agents that peer_revoke() has shut out, sorted */
    struct hw_index stale_rkeys; /* see stale_rkeys.h */
    /* The statistics of ended sessions by engine. The last counts transfers that no engine moved.
     */
    struct hw_xfer_stats past[HW_ENGINES + 1];
    struct hw_latencies past_latencies;
};

void hw_peer_table_free(struct hw_peer_table *peer_table);
/* Begins the agent's destruction: no session is added from now on. */
void hw_peer_table_close(struct hw_agent *agent);
bool hw_peer_table_is_empty(struct hw_agent *agent);
/*
 * Returns a reference to the next session with one peer, or with HW_ALL_PEERS of any. Returns NULL
 * after the last. Start `*cursor` at 0. No lock is held between two calls.
 */
struct hw_session *hw_peer_table_next(struct hw_agent *agent, uint64_t peer_id, uint64_t *cursor);

#define HW_ALL_PEERS 0

/* Runs the next statement for each such session. To leave the loop early, put the session first. */
#define FOR_EACH_SESSION(session, agent, peer_id)                                                  \
    for (uint64_t cursor_ = 0; ((session) = hw_peer_table_next(agent, peer_id, &cursor_));         \
         hw_session_put(session))

/*
 * Gives a reference to the session in which this agent is the initiator towards `contact`. If there
 * is none it makes one, whose state is LOST until it is dialled.
 */
int hw_peer_table_begin_load(struct hw_agent *agent, const struct nt_contact *contact,
                             struct hw_session **session);
/*
 * Call it once after each hw_peer_table_begin_load() that succeeded. True if the session must be
 * removed, because all its loads have failed and the program never got its handle.
 */
bool hw_peer_table_end_load(struct hw_session *session, bool succeeded);
/*
 * Gives a reference to the session of a peer that calls: the one that it resumes, or a new one. The
 * caller holds the peer table's lock.
 */
int hw_peer_table_get_inbound(struct hw_agent *agent, const struct nt_conn_request *request,
                              struct hw_session **out);
/*
 * Events name an inbound peer by the handle that the program got when it loaded that peer. Call
 * this when that session is removed or lost, so that they use the inbound peer's own handle again.
 */
void hw_peer_table_unshare_handle(struct hw_session *session);
/* An inbound peer starts to transfer. Shuts its older sessions, whose late writes would land on
 * top. */
void hw_peer_table_supersede(struct hw_session *session);
/* Sets whether that agent's future sessions begin with their access revoked. */
int hw_peer_table_set_revoked(struct hw_agent *agent, uint64_t peer_id, bool access_revoked);

void hw_xfer_stats_add(struct hw_xfer_stats *sum, const struct hw_xfer_stats *more);

/* These need the session's lock. */

void hw_peer_table_remove(struct hw_session *session);
/* These two queue the peer events. A peer with several sessions gets one event of each kind. */
void hw_peer_table_report_arrival(struct hw_session *session);
void hw_peer_table_report_loss(struct hw_session *session);

#endif
