/* Tries a revocation in each session that it concerns, and completes it once all are clear. */
#include "plugin/core/progress/revocation.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/core/initiator/order.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/target/revoke.h"

/* A peer that leaves the host guard wakes nobody, so a blocking call tries again this often. */
#define WAIT_POLL_INTERVAL (200 * HW_US)
/* The longer deferred revocations take, the less often the loop tries them. */
#define SHORTEST_BACKOFF (100 * HW_US)
#define LONGEST_BACKOFF (100 * HW_MS)

/* One try of a revocation, and the last session that was in its way. */
struct attempt {
    struct hw_agent *agent;
    struct hw_revocation *revocation;
    const struct hw_session *blocker; /* NULL if all were clear; only to be tested */
    char blocker_name[HAUL_MAX_NAME + 1];
    /*
     * Any number of leases may wait for one session. It lets go of them in order, so they wait in a
     * queue, of which the loop tries only the first. A session has two: for its acknowledgements,
     * ordered by epoch, and for work that our GPU has yet to finish. `queue` is 0 for none.
     */
    uint64_t queue;
    uint64_t position;
};

/* `holder` is NULL unless the revocation is of a lease. */
static void try_session(struct attempt *attempt, struct hw_session *session,
                        struct hw_holder *holder)
{
    const struct hw_revocation *revocation = attempt->revocation;

    /* Where this agent is the initiator, only its own transfers can touch its memory. */
    if (session->is_initiator && revocation->scope != HW_REVOCATION_REGION)
        return;
    hw_session_lock(session);
    if (session->is_initiator ? !hw_order_revoke_local(session, &revocation->region->ref.extent)
                              : !hw_target_revoke(session, revocation, holder)) {
        attempt->blocker = session;
        memcpy(attempt->blocker_name, session->name, sizeof(session->name));
        if (holder) {
            bool owes_ack = holder->revoke_sent && !holder->signals;

            attempt->queue = session->serial << 1 | owes_ack;
            attempt->position = owes_ack ? holder->epoch : (uintptr_t)holder;
        }
    }
    hw_session_unlock(session);
}

/* Tries the sessions with one peer, or with HW_ALL_PEERS all. Returns true if they are clear. */
static bool try_sessions(struct attempt *attempt, uint64_t peer_id)
{
    struct hw_session *session;

    FOR_EACH_SESSION(session, attempt->agent, peer_id)
        try_session(attempt, session, NULL);
    return !attempt->blocker;
}

static bool try_region(struct attempt *attempt)
{
    struct hw_revocation *revocation = attempt->revocation;
    struct hw_region *region = revocation->region;
    uint32_t generation = region->generation;

    revocation->is_first_try = revocation->generation != generation;
    revocation->generation = generation;
    /* Another thread may have completed it, and the region may even be in use again. */
    if (!hw_region_is_draining(region))
        return true;
    return try_sessions(attempt, HW_ALL_PEERS) && !region->gpu_users &&
           hw_region_complete_revocation(region, generation);
}

static bool try_lease(struct attempt *attempt)
{
    struct hw_lease *lease = attempt->revocation->lease;

    for (struct hw_holder *holder = lease->holders; holder; holder = holder->next)
        try_session(attempt, holder->session, holder);
    return !attempt->blocker && hw_lease_end(attempt->agent, lease);
}

/* Makes one try, which never waits. Returns true if the revocation is complete. */
static bool revocation_done(void *arg)
{
    struct attempt *attempt = arg;

    attempt->blocker = NULL;
    attempt->queue = 0;
    switch (attempt->revocation->scope) {
    case HW_REVOCATION_REGION:
        return try_region(attempt);
    case HW_REVOCATION_LEASE:
        return try_lease(attempt);
    default:
        return try_sessions(attempt, attempt->revocation->peer_id);
    }
}

int hw_revocation_wait(struct hw_agent *agent, struct hw_revocation *revocation, int64_t timeout_ns)
{
    struct attempt attempt;

    attempt.agent = agent;
    attempt.revocation = revocation;
    if (hw_wait(agent,
                &(struct hw_wait){revocation_done, &attempt, timeout_ns, NULL, WAIT_POLL_INTERVAL}))
        return HAUL_OK;
    if (revocation->scope == HW_REVOCATION_LEASE && attempt.blocker)
        return hw_fail(HAUL_EBUSY, "\"%s\" may still be copying under lease %" PRIu64,
                       attempt.blocker_name, revocation->lease->node.id);
    if (revocation->scope == HW_REVOCATION_LEASE)
        return hw_fail(HAUL_EBUSY, "out of memory for the event of lease %" PRIu64,
                       revocation->lease->node.id);
    if (attempt.blocker)
        return hw_fail(HAUL_EBUSY, "a transfer with \"%s\" is still in the middle of a copy",
                       attempt.blocker_name);
    return hw_fail(HAUL_EBUSY, "the GPU has yet to change or read a counter in the region");
}

static void put(struct hw_revocation *revocation)
{
    if (revocation->scope == HW_REVOCATION_LEASE)
        hw_lease_put(revocation->lease);
    else
        hw_region_ref_put(&revocation->region->ref);
}

/*
 * Tries a deferred revocation that is in no collection, and puts it back unless it completes.
 * Returns the queue in which it waits, or 0 for none.
 */
static uint64_t try_deferred(struct hw_agent *agent, struct hw_revocation *revocation,
                             bool *completed)
{
    struct hw_revocations *all = &agent->revocations;
    struct attempt attempt = {agent, revocation};

    /* A region may need another revocation as soon as this one is complete. */
    revocation->deferred = false;

    bool done = revocation_done(&attempt);

    *completed |= done;
    if (done || atomic_exchange(&revocation->deferred, true)) {
        put(revocation);
        return 0;
    }
    if (attempt.queue &&
        hw_index_add(&all->blocked, &revocation->node, attempt.queue, attempt.position))
        return attempt.queue;
    revocation->next = all->retried;
    all->retried = revocation;
    return 0;
}

/*
 * Empties `retried` and `added`, and returns them as one list with the added ones in their order.
 */
static struct hw_revocation *take_unblocked(struct hw_revocations *all, int64_t now)
{
    struct hw_revocation *list = all->retried;
    struct hw_revocation *next;

    all->retried = NULL;
    for (struct hw_revocation *added = atomic_exchange(&all->added, NULL); added; added = next) {
        next = added->next;
        added->next = list;
        list = added;
        all->last_added_at = now;
    }
    return list;
}

bool hw_revocations_poll(struct hw_agent *agent, int64_t now, int64_t *due)
{
    struct hw_revocations *all = &agent->revocations;
    struct hw_revocation *unblocked = take_unblocked(all, now);
    struct hw_index_node *first;
    bool completed = false;

    for (uint64_t queue = 0; (first = hw_index_from(&all->blocked, queue, 0));) {
        queue = first->major;
        hw_index_remove(&all->blocked, first);
        if (try_deferred(agent, HW_CONTAINER(first, struct hw_revocation, node), &completed) ==
            queue)
            queue++;
    }
    for (struct hw_revocation *next; unblocked; unblocked = next) {
        next = unblocked->next;
        try_deferred(agent, unblocked, &completed);
    }
    if (all->retried || hw_index_count(&all->blocked)) {
        uint64_t backoff = SHORTEST_BACKOFF + (uint64_t)labs(now - all->last_added_at) / 8;

        *due = hw_now() + (int64_t)hw_min(backoff, LONGEST_BACKOFF);
    }
    return completed;
}

void hw_revocations_stop(struct hw_agent *agent)
{
    struct hw_revocations *all = &agent->revocations;

    for (struct hw_revocation *left = take_unblocked(all, 0), *next; left; left = next) {
        next = left->next;
        put(left);
    }
    for (struct hw_index_node *node; (node = hw_index_at(&all->blocked, 0));) {
        hw_index_remove(&all->blocked, node);
        put(HW_CONTAINER(node, struct hw_revocation, node));
    }
}
