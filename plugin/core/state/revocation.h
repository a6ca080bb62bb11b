/*
 * A revocation takes access to the agent's memory away from peers. Deregistering, suspending,
 * noticing replaced GPU memory, peer_revoke(), blobs_revoke() and the end of a lease all work
 * alike:
 *
 *   1. Close: change the state of the region, peer, secrets or lease, so that no new access starts.
 *   2. Try: in each session concerned, stop the accesses that are under way. This never waits, and
 *      is repeated until all sessions are clear.
 *   3. Complete: release what the accesses needed, such as the region's registration with the NICs.
 *
 * progress/revocation.c does steps 2 and 3. A blocking call repeats them itself, on a revocation on
 * its stack. If no call waits, as when a lease expires, the revocation is deferred to the loop.
 */
#ifndef HW_STATE_REVOCATION_H
#define HW_STATE_REVOCATION_H

#include "plugin/base/index.h"
#include "plugin/core/state/loop_state.h"

struct hw_revocation {
    enum {
        HW_REVOCATION_REGION, /* everyone's access to `region`; its state gives the cause */
        HW_REVOCATION_PEER,   /* the access of `peer_id` to all regions */
        HW_REVOCATION_BLOBS,  /* the access of all peers that connected with an earlier blob */
        HW_REVOCATION_LEASE,  /* the access of all who use `lease` */
    } scope;
    uint32_t generation; /* that of `region` at the last try */
    union {
        struct hw_region *region;
        uint64_t peer_id;
        struct hw_lease *lease;
    };
    bool is_first_try; /* in the present state of `region` */

    /* For a deferred revocation, which holds a reference to its region or lease. */
    atomic_bool deferred;
    struct hw_revocation *next;
    struct hw_index_node node;
};

/* An agent's deferred revocations. Each is in one of the three collections. */
struct hw_revocations {
    struct hw_poller poller;
    _Atomic(struct hw_revocation *) added; /* a lock-free stack of those that are not tried yet */

    /* Under the loop's pass lock. */
    struct hw_revocation *retried; /* a list that is tried at every poll */
    struct hw_index blocked;       /* leases, by the session that they wait for */
    int64_t last_added_at;
};

#endif
