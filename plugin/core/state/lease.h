/*
 * The leases that an agent has opened on its memory.
 *
 * A lease is open, then closed by a revocation or its expiry, and has ended once none of its
 * holders can touch memory under it. A holder is a session whose peer has named the lease. Only an
 * open lease gains holders, and its id is taken until it has ended.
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
    bool revoke_sent; /* HW_FRAME_REVOKE has been sent for that grant */
    uint32_t epoch;   /* with `revoke_sent`: the epoch that this raised */
    int signals;      /* how many signals under the lease a GPU has yet to apply */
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

/*
 * Drops all leases, and refuses new ones. The loop has stopped, and every session has ended. Takes
 * the leases' lock.
 */
void hw_leases_stop(struct hw_leases *leases);

/*
 * Opens a lease. If `*id` is 0, it chooses one and stores it there. A duration of INT64_MAX has no
 * end. Takes the leases' lock. Returns HAUL_OK or an error.
 */
int hw_lease_open(struct hw_agent *agent, uint64_t *id, int64_t duration_ns, uint64_t user_data);

/*
 * Makes an open lease last for at least `duration_ns` from now. Takes the leases' lock. Returns
 * HAUL_EREVOKED if it is not open.
 */
int hw_lease_extend(struct hw_agent *agent, uint64_t id, int64_t duration_ns);

/*
 * Makes the session a holder of the lease. `grant` notes that its peer may use direct lanes under
 * it. The caller holds the session's lock. Returns HAUL_EREVOKED if the lease is not open.
 */
int hw_lease_enter(struct hw_session *session, uint64_t id, bool grant);

/*
 * Adds `change` to the `signals` of a session that has entered the lease. The caller holds the
 * session's lock.
 */
void hw_lease_count_signal(struct hw_session *session, uint64_t id, int change);

/* Returns HAUL_OK, or HAUL_EREVOKED if the lease has been closed. Takes the leases' lock. */
int hw_lease_check(struct hw_agent *agent, uint64_t id);

/*
 * Closes the lease if it is open. Returns a reference to it, or NULL if it has ended. Takes the
 * leases' lock.
 */
struct hw_lease *hw_lease_close(struct hw_agent *agent, uint64_t id);

/* Drops a reference. The last one frees the lease and its holders. It needs no lock. */
void hw_lease_put(struct hw_lease *lease);

/*
 * Leaves a closed lease's revocation to the loop. An event will then tell of its end. Takes the
 * leases' lock. Returns false if it has ended already.
 */
bool hw_lease_defer(struct hw_agent *agent, struct hw_lease *lease);

/*
 * Ends a closed lease whose holders are all clear, and queues its event if it has one. Takes the
 * leases' lock. Returns false without memory for the event, and must then be repeated.
 */
bool hw_lease_end(struct hw_agent *agent, struct hw_lease *lease);

/* The hw_poll_fn that closes expired leases and defers their revocations. Returns false. */
bool hw_leases_poll(struct hw_agent *agent, int64_t now, int64_t *due);

#endif
