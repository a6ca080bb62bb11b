/*
 * The leases that an agent has opened on its memory.
 *
 * A lease is open, then closed by a revocation or its expiry, and has ended once none of its
 * holders can touch memory under it. A holder is a session whose peer has named the lease. Only an
 * open lease gains holders, and its id is taken until it has ended.
 *
 * These take the leases' lock.
 */
#ifndef HW_STATE_LEASE_H
#define HW_STATE_LEASE_H

#include "plugin/base/index.h"
#include "plugin/core/state/event.h"
#include "plugin/core/state/lease_table.h"

struct hw_holder {
    struct hw_holder *next;
    struct hw_session *session; /* a reference */

    /* Under the session's lock. */
    bool granted;     /* the peer may use direct lanes under the lease, until it is told to stop */
    bool revoke_sent; /* it has been told */
    uint32_t epoch;   /* with `revoke_sent`: the epoch that this raised */
    int signals;      /* under the lease, that a GPU has yet to apply */
    bool left;        /* it is known to touch no memory under the lease any more */

    /* Under the loop's pass lock, while it is in hw_leases.holdouts. */
    struct hw_lease *lease;
    struct hw_index_node node;
};

struct hw_lease {
    struct hw_lease_node node;
    struct hw_holder *holders; /* once it is closed, this list is read without the lock */
    uint64_t user_data;
    struct hw_lease *next_unblocked;
    atomic_uint references; /* one is the table's */
    enum { HW_LEASE_OPEN, HW_LEASE_CLOSED, HW_LEASE_ENDED } state;
    bool expired;
    bool announced; /* the loop sees it to its end, and an event tells of that */
};

struct hw_leases {
    pthread_mutex_t lock;
    struct hw_lease_table table;
    uint64_t last_id;
    bool stopped;
    struct hw_lease *handed; /* the announced leases that the loop has not taken yet */
    /* The loop must look at the leases by then. It may be too soon: revoking leaves it as it is. */
    _Atomic int64_t due;

    /* Under the loop's pass lock. */
    /* Each announced lease that it has taken is in one of these two, with a reference. */
    struct hw_lease *unblocked; /* those that wait for no particular holder yet */
    struct hw_index blockers;   /* the others, by that holder: see target/lease_end.c */
    int64_t last_taken_at;      /* when it took the last of them */
};

void hw_leases_init(struct hw_leases *leases);
/* Drops all leases. The loop has stopped, and every session has ended. */
void hw_leases_stop(struct hw_leases *leases);

/* With `*id` 0, it chooses one. A duration of INT64_MAX has no end. */
int hw_lease_open(struct hw_agent *agent, uint64_t *id, int64_t duration_ns, uint64_t user_data);
int hw_lease_extend(struct hw_agent *agent, uint64_t id, int64_t duration_ns);

/* Makes the session a holder, or fails if the lease is not open. Needs the session's lock. */
int hw_lease_enter(struct hw_session *session, uint64_t id, bool grant);
/* Changes `signals` of a session that has entered the lease. Needs the session's lock. */
void hw_lease_count_signal(struct hw_session *session, uint64_t id, int change);
/* Fails if the lease has been closed. */
int hw_lease_check(struct hw_agent *agent, uint64_t id);

/* Closes the lease if it is open, and gives a reference to it. NULL if it has ended. */
struct hw_lease *hw_lease_close(struct hw_agent *agent, uint64_t id);
void hw_lease_put(struct hw_lease *lease);
/* Has the loop see a closed lease to its end. False if it has ended. */
bool hw_lease_announce(struct hw_agent *agent, struct hw_lease *lease);
/* Call it once all holders have left. False without memory for the event: it must be repeated. */
bool hw_lease_end(struct hw_agent *agent, struct hw_lease *lease);

/* For the loop: closes some of the expired leases, and takes the announced ones. Renews `due`. */
void hw_leases_collect(struct hw_leases *leases, int64_t now);
/* For the loop: makes `due` no later than that. */
void hw_leases_look_by(struct hw_leases *leases, int64_t time);

#endif
