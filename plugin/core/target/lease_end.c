/*
 * Goes through the holders of closed leases until all have left.
 *
 * Any number of leases may wait for one session. It leaves them in order, so they stand in a line,
 * and the loop looks only at the first. A session has two lines: for its acknowledgements, by
 * epoch, and for work that our GPU has yet to finish.
 */
#include "plugin/core/target/lease_end.h"

#include "plugin/core/target/revoke.h"

/* Nothing says that a holder has left. The longer it takes, the less often the loop looks. */
#define SHORTEST_GAP (100 * HW_US)
#define LONGEST_GAP (100 * HW_MS)

/* A holder that has not left, and its place in hw_leases.holdouts. */
struct blocker {
    struct hw_holder *holder;
    uint64_t line;
    uint64_t turn;
};

static struct blocker blocker_of(struct hw_holder *holder)
{
    bool owes_answer = holder->revoke_sent && !holder->signals;

    /* No two revocations of a session have one epoch. */
    return (struct blocker){holder, holder->session->serial << 1 | owes_answer,
                            owes_answer ? holder->epoch : (uintptr_t)holder};
}

static bool try_to_end(struct hw_agent *agent, struct hw_lease *lease, struct blocker *blocker)
{
    *blocker = (struct blocker){0};
    for (struct hw_holder *holder = lease->holders; holder; holder = holder->next) {
        hw_session_lock(holder->session);
        holder->left = holder->left || hw_peer_left_lease(holder, lease->node.id);
        if (!holder->left)
            *blocker = blocker_of(holder);
        hw_session_unlock(holder->session);
    }
    return !blocker->holder && hw_lease_end(agent, lease);
}

bool hw_lease_try_to_end(struct hw_agent *agent, struct hw_lease *lease,
                         const struct hw_session **session)
{
    struct blocker blocker;
    bool ended = try_to_end(agent, lease, &blocker);

    *session = blocker.holder ? blocker.holder->session : NULL;
    return ended;
}

/* Ends a lease that the loop has, or puts it where it waits. Returns its line, or 0 for none. */
static uint64_t look_at(struct hw_agent *agent, struct hw_lease *lease, bool *ended)
{
    struct hw_leases *leases = &agent->leases;
    struct blocker blocker;

    if (try_to_end(agent, lease, &blocker)) {
        hw_lease_put(lease);
        *ended = true;
        return 0;
    }
    if (blocker.holder &&
        hw_index_add(&leases->blockers, &blocker.holder->node, blocker.line, blocker.turn)) {
        blocker.holder->lease = lease;
        return blocker.line;
    }
    lease->next_unblocked = leases->unblocked;
    leases->unblocked = lease;
    return 0;
}

bool hw_leases_progress(struct hw_agent *agent, int64_t now)
{
    struct hw_leases *leases = &agent->leases;
    struct hw_index_node *first;
    bool ended = false;

    hw_leases_collect(leases, now);

    struct hw_lease *fresh = leases->unblocked;

    leases->unblocked = NULL;
    for (uint64_t line = 0; (first = hw_index_from(&leases->blockers, line, 0));) {
        line = first->major;
        hw_index_remove(&leases->blockers, first);
        if (look_at(agent, HW_CONTAINER(first, struct hw_holder, node)->lease, &ended) == line)
            line++;
    }
    for (struct hw_lease *lease; (lease = fresh);) {
        fresh = lease->next_unblocked;
        look_at(agent, lease, &ended);
    }
    if (leases->unblocked || hw_index_count(&leases->blockers)) {
        uint64_t gap = SHORTEST_GAP + (uint64_t)labs(now - leases->last_taken_at) / 8;

        hw_leases_look_by(leases, hw_now() + (int64_t)hw_min(gap, LONGEST_GAP));
    }
    return ended;
}
