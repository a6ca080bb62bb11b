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

#include "plugin/core/state/event.h"
#include "plugin/core/state/lease_table.h"
#include "plugin/core/state/revocation.h"

struct hw_holder {
    struct hw_holder *next;
    struct hw_session *session; /* a reference */

    /* Under the session's lock. */
    bool granted;     /* the peer may use direct lanes under the lease, until it is told to stop */
    bool revoke_sent; /* it has been told */
    uint32_t epoch;   /* with `revoke_sent`: the epoch that this raised */
    int signals;      /* under the lease, that a GPU has yet to apply */
    bool is_clear;    /* it is known to touch no memory under the lease any more */
};

struct hw_lease {
    struct hw_lease_node node;
    struct hw_holder *holders; /* once it is closed, this list is read without the lock */
    uint64_t user_data;
    atomic_uint references; /* one is the table's */
    enum { HW_LEASE_OPEN, HW_LEASE_CLOSED, HW_LEASE_ENDED } state;
    bool expired;
    bool has_event; /* `revocation` was deferred to the loop, and an event will tell of the end */
    struct hw_revocation revocation;
};

struct hw_leases {
    pthread_mutex_t lock;
    struct hw_lease_table table;
    uint64_t last_id;
    bool stopped;
    struct hw_poller poller; /* due at the first expiry; too soon if that lease was revoked */
};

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
bool hw_lease_defer(struct hw_agent *agent, struct hw_lease *lease);
/* Call it once all holders have left. False without memory for the event: it must be repeated. */
bool hw_lease_end(struct hw_agent *agent, struct hw_lease *lease);

/* The hw_poll_fn that closes expired leases and defers their revocations. Returns false. */
bool hw_leases_poll(struct hw_agent *agent, int64_t now, int64_t *due);

#endif
