/*
 * A session is one link and all that runs over it. The agent that loaded the blob is its initiator
 * and posts the transfers; the other is its target. A peer handle names a session.
 */
#ifndef HW_STATE_SESSION_H
#define HW_STATE_SESSION_H

#include "notify/link.h"
#include "plugin/base/assertion.h"
#include "plugin/core/state/agent.h"
#include "plugin/core/wire/protocol.h"

struct hw_channel;
struct hw_xfer;

TAILQ_HEAD(hw_xfer_queue, hw_xfer);

enum hw_session_state {
    HW_SESSION_OPEN,     /* the link is connecting or up */
    HW_SESSION_STOPPING, /* the link is down, but memory may still be touched */
    HW_SESSION_LOST,     /* it has no link; loading a blob opens an initiator's again */
    HW_SESSION_ENDED,    /* it is off the peer table, and only references keep it */
};

/*
 * A session's place in the progress loop; see progress/loop.h. The atomic fields are for any
 * thread, and the others are under the loop's pass lock.
 */
struct hw_poll_state {
    atomic_bool is_hot;                /* it is in the loop's `scheduled` stack or `hot` list */
    atomic_bool readable;              /* epoll has reported one of its descriptors */
    _Atomic int64_t polled_at;         /* when a thread last polled this very session */
    struct hw_session *next_scheduled; /* written by the thread that sets `is_hot` */
    LIST_ENTRY(hw_session) entry;      /* in `hot`, or with `is_timed` in `timed` */
    LIST_ENTRY(hw_session) tick_entry; /* in `ticked`, with `is_ticked` */
    bool is_timed;
    bool is_ticked;
    int64_t worked_at;
    int64_t due; /* with `is_timed`: when it must be stepped again */
};

/* Why an engine did not connect. Transfers posted before `until` do not try it again. */
struct hw_refusal {
    char *reason;
    int64_t until;
    bool is_denial; /* it failed although both ends have the engine and allow it */
    bool declined;  /* the peer lacks the engine, or its options rule it out */
    bool searched;  /* both ends have its hardware, and a long search found no way between them */
    uint64_t backoff_ns; /* nanoseconds from the last failure to `until` */
};

/* A revocation that the initiator has heard of, and has not acknowledged yet. */
struct hw_draining {
    struct hw_index_node node; /* `major` is the region's id, or HW_ALL_REGIONS */
    STAILQ_ENTRY(hw_draining) entry;
    enum hw_revoke_cause cause;
    uint32_t epoch;
    bool of_lease; /* it is the start of a struct hw_grant, and `node` is in `grants` */
};

/* The regions of loaded blobs that are still to be mapped; see initiator/premap.h. */
struct hw_premap {
    unsigned left;    /* how many more may be looked at; 0 if there is nothing to do */
    uint64_t after;   /* their ids are above this one */
    uint64_t last;    /* and up to this one */
    uint64_t awaited; /* the id of the region whose key was asked for last */
    int64_t loaded_at;
    bool has_place; /* it counts in hw_agent.premap_peers */
};

struct hw_initiator {
    struct hw_region_table regions;   /* the peer's; the table has a lock of its own */
    _Atomic(struct hw_xfer *) posted; /* a lock-free stack of posts that are not yet active */
    struct hw_xfer_queue active;      /* posted and not ended, in the order of the posts */
    /* An active transfer is in at most one of the next six queues, or in that of a key. */
    struct hw_xfer_queue runnable;     /* to be moved on by the next hw_order_run() */
    struct hw_xfer_queue unrouted;     /* waiting for a connection, or for slow set-up */
    struct hw_xfer_queue awaiting_gpu; /* waiting for a CUDA event */
    struct hw_xfer_queue awaiting_cue; /* waiting for a stream to release their next layer */
    struct hw_xfer_queue unacked;      /* waiting for the answer to HW_FRAME_FINISH */
    struct hw_xfer_queue unchecked;    /* waiting for the answer to HW_FRAME_CHECK */
    uint64_t checks_sent;
    uint64_t checks_answered;
    int64_t deadline_sent_at; /* 0 until the target has asked; see deadline.h */
    bool reroute;             /* something that `unrouted` waits for has happened */

    struct hw_xfer_queue fenced; /* the active transfers that wait at their fence, in order */
    uint64_t last_sequence;      /* hw_xfer.sequence of the newest post */
    /* Which transfers name a local, and a remote, region. See initiator/uses.h. */
    struct hw_index uses[2];
    LIST_HEAD(, hw_xfer) unindexed;
    LIST_HEAD(, hw_team_access) team_accesses; /* see initiator/team_access.h */
    unsigned unseen_failures; /* failed transfers that the program has not learnt of */
    /* Failures of detached transfers count apart, since one fence's failure reports them all. */
    unsigned detached_failures;
    uint64_t last_detached; /* the highest `sequence` among them */
    uint64_t fence_reports; /* how often a fence's failure has told of them */
    struct hw_refusal refusals[HW_ENGINES];
    int64_t urgent_at; /* when an urgent transfer was last posted, or 0 if that is long ago */
    struct hw_latencies latencies;
    struct hw_premap premap;

    uint32_t epoch; /* of the last revocation that has arrived */
    /* Revocations that transfers still hold up: in the order of their arrival, and by region. */
    STAILQ_HEAD(, hw_draining) draining;
    struct hw_index draining_by_region;
    struct hw_index grants; /* see initiator/grants.h */

    /* See initiator/proofs.h. */
    uint32_t generation; /* of the peer's newest blob that was loaded */
    struct hw_index proofs;
    unsigned proofs_unacked; /* HW_FRAME_PROOFS that have no answer yet */

    bool subscribed;             /* it has asked for the peer's published regions */
    atomic_bool synced;          /* the peer has sent all that it had named at the subscription */
    uint64_t synced_id;          /* until then: the id of the last region that it sent */
    _Atomic uint64_t syncs_sent; /* each HW_FRAME_SUBSCRIBE gets one HW_FRAME_SYNCED */
    _Atomic uint64_t syncs_answered;
    atomic_bool outdated; /* withdrawals may have been missed while the peer was lost */

    /* What the log has said about this peer, so that it says nothing twice. */
    bool logged_path[HW_ENGINES][HW_MAX_LANES];
    bool logged_denial;
    atomic_bool logged_memory;
};

/* A region for which the target has given its peer a key. */
struct hw_export {
    struct hw_index_node node; /* `major` is the region's id */
    bool revoked;              /* the peer has been told to give the key up */
    uint32_t epoch;            /* with `revoked`: the epoch that its revocation raised */
};

/* The target's side of deadline.h. */
struct hw_deadline {
    int64_t at;
    int64_t notice;   /* how long before that a request makes the target ask for the next */
    int64_t asked_at; /* 0 unless an answer is awaited */
    /* A reading of each clock, of which ours was taken first; 0 until the first answer. */
    int64_t our_clock;
    uint64_t their_clock;
};

struct hw_target {
    /* See target/scope.h. */
    uint32_t generation; /* of the blob with which the peer has connected */
    bool has_full_scope;
    struct hw_index proved; /* bare nodes, by hw_proof_key() */

    struct hw_index exports;  /* of struct hw_export */
    bool keys_outlive_conn;   /* the peer's keys still work after a close */
    uint32_t epoch;           /* raised by each revocation that takes keys or a grant away */
    uint32_t completed_epoch; /* revocations up to this one have taken effect */
    uint32_t suspend_epoch;   /* with `suspended_at`: of the last suspension */
    int64_t suspended_at;     /* since when a suspension has been unacknowledged, or 0 */
    uint32_t revoked_epoch;   /* the epoch of the last peer_revoke(); older requests are refused */
    bool access_revoked;      /* from peer_revoke() to peer_restore() */
    bool has_stale_rkeys;     /* it was lost while its keys still worked */
    bool subscribed;          /* the peer wants to hear of named regions */
    struct hw_region_ref *recent; /* the region that the peer named last */
    unsigned signalling;          /* the peer's signals that a GPU has yet to apply */
    STAILQ_HEAD(, hw_deferred_finish)
    deferred;         /* set up when it is found empty */
    unsigned relayed; /* how many of `deferred` came by hw_conn_signal() */
    int64_t signalled_at;
    struct hw_deadline deadline;
    bool has_zcopy; /* a pipe may be receiving a write straight into its region */
};

struct hw_session {
    struct hw_object object;
    struct hw_agent *agent;
    uint64_t peer_id;
    uint64_t serial; /* its place in the peer table: larger for a newer session */
    bool is_initiator;
    _Atomic haul_peer_t public_handle; /* the peer handle that its events carry */
    /* Four flags that session.c describes, beside the transitions of `state`. */
    atomic_bool leaving;
    atomic_bool removing;
    atomic_bool removed;
    atomic_bool superseded;

    _Atomic int64_t unread;   /* the bytes of our notifications that the peer has not credited */
    _Atomic uint64_t read;    /* the bytes of its notifications that we owe credit for */
    atomic_bool has_notified; /* the peer may yet lack a notification that counts as sent */
    atomic_bool dropped; /* it fell silent with `has_notified` while leaving; not yet reported */
    atomic_uint delayed; /* its messages in the agent's hw_delayed */
    uint64_t delayed_in_pass; /* hw_delayed.passes when one of them last had to wait */
    struct hw_poll_state poll_state;

    /* Under the peer table's lock. */
    struct hw_index_node by_serial;
    struct hw_index_node by_peer;
    bool arrival_reported; /* it counts as arrived, for the peer events */
    bool loss_reported;    /* another session's failure has reported this peer as lost */
    bool handle_returned;  /* the program has got its handle */
    unsigned loads;        /* calls of peer_load() or peer_connect() that are under way */
    uint64_t link_id;      /* a target's: what the initiator names to resume the link */

    /* The rest is under this lock. `state` is also read without it. */
    pthread_mutex_t lock;
    atomic_uint lock_waiters;
    _Atomic int state; /* enum hw_session_state */
    bool was_up;       /* the link has come up since it was dialled or accepted */
    bool said_goodbye;
    bool timed_out; /* the last link went down because the peer was silent */
    bool worked;    /* a step has done something since the last tick */
    int64_t idle_ns;
    struct hw_channel *channels[HW_ENGINES];
    struct hw_xfer_stats stats[HW_ENGINES + 1]; /* by engine, then transfers without one */
    union {
        struct hw_initiator initiator;
        struct hw_target target;
    } role; /* reach it through hw_initiator_of() and hw_target_of() */
    struct nt_link link;
    char name[HAUL_MAX_NAME + 1];
};

/*
 * Yields the state of an initiator's session. It is a macro so that it keeps the pointer's const.
 */
#define hw_initiator_of(session) (HW_ASSERT((session)->is_initiator), &(session)->role.initiator)

/* Yields the state of a target's session. */
#define hw_target_of(session) (HW_ASSERT(!(session)->is_initiator), &(session)->role.target)

/* Only in builds with assertions: the session whose lock this thread holds. It never holds two. */
extern _Thread_local const struct hw_session *hw_locked_session;

#define HW_ASSERT_LOCKED(session) HW_ASSERT(hw_locked_session == (session))
#define HW_ASSERT_UNLOCKED() HW_ASSERT(!hw_locked_session)

/*
 * Makes a session with a closed link, in the state LOST. The caller gets a reference, and holds the
 * peer table's lock. Returns HAUL_OK or an error.
 */
int hw_session_new(struct hw_agent *agent, bool is_initiator, uint64_t peer_id, const char *name,
                   struct hw_session **out);

/* Takes one more reference, and returns the session. It needs no lock. */
static inline struct hw_session *hw_session_hold(struct hw_session *session)
{
    hw_object_hold(&session->object);
    return session;
}

/* Drops a reference. The last one frees the session. It needs no lock. */
static inline void hw_session_put(struct hw_session *session)
{
    hw_object_put(&session->object);
}

/* Takes the session's lock. A thread never holds two sessions' locks. */
static inline void hw_session_lock(struct hw_session *session)
{
    HW_ASSERT_UNLOCKED();
    session->lock_waiters++;
    pthread_mutex_lock(&session->lock);
    session->lock_waiters--;
    if (HW_ASSERTIONS)
        hw_locked_session = session;
}

/*
 * Takes the session's lock and returns true, unless another thread holds it or waits for it. A
 * polling thread would otherwise starve the one that waits.
 */
static inline bool hw_session_try_lock(struct hw_session *session)
{
    HW_ASSERT_UNLOCKED();
    if (session->lock_waiters || pthread_mutex_trylock(&session->lock))
        return false;
    if (HW_ASSERTIONS)
        hw_locked_session = session;
    return true;
}

/* Drops the session's lock. */
static inline void hw_session_unlock(struct hw_session *session)
{
    HW_ASSERT_LOCKED(session);
    if (HW_ASSERTIONS)
        hw_locked_session = NULL;
    pthread_mutex_unlock(&session->lock);
}

/*
 * Returns whether one of the program's threads is polling this session, so that others can leave it
 * alone. It needs no lock.
 */
static inline bool hw_session_is_polled(const struct hw_session *session, int64_t now)
{
    return now - atomic_load_explicit(&session->poll_state.polled_at, memory_order_relaxed) <
           HW_POLL_GAP / 4;
}

/*
 * Returns HAUL_OK, or an error with the reason if the peer is lost or is being removed. It needs no
 * lock.
 */
int hw_session_check_open(struct hw_session *session);

/*
 * Changes `state`, which nothing else may do. session.c lists the transitions. The caller holds the
 * session's lock.
 */
void hw_session_set_state(struct hw_session *session, enum hw_session_state state);

/*
 * Forgets all that belonged to an initiator's last link, before it dials again. The caller holds
 * the session's lock.
 */
void hw_session_reset(struct hw_session *session);

/*
 * Sends a frame that must not be lost: if it cannot be queued, the link fails. `head` and `body`
 * may be NULL. The caller holds the session's lock. Returns HAUL_OK or an error.
 */
int hw_session_send(struct hw_session *session, enum hw_frame_type type,
                    const struct hw_writer *head, const struct hw_msg *body);

/*
 * Returns whether the initiator has a transfer under way, or a team has access. The caller holds
 * the session's lock.
 */
static inline bool hw_initiator_touches_memory(const struct hw_session *session)
{
    const struct hw_initiator *initiator = hw_initiator_of(session);

    return !TAILQ_EMPTY(&initiator->active) || !LIST_EMPTY(&initiator->team_accesses);
}

/*
 * Has the transfers that wait for a path look for one again, since something has changed. The
 * caller holds the session's lock.
 */
static inline void hw_initiator_reroute(struct hw_session *session)
{
    hw_initiator_of(session)->reroute = true;
}

#endif
