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
struct holdout {
    struct hw_holder *holder;
    uint64_t line;
    uint64_t turn;
};

static struct holdout holdout_of(struct hw_holder *holder)
{
    bool owes_answer = holder->told && !holder->signals;

    /* No two revocations of a session have one epoch. */
    return (struct holdout){holder, holder->session->serial << 1 | owes_answer,
                            owes_answer ? holder->epoch : (uintptr_t)holder};
}

static bool try_to_end(struct hw_agent *agent, struct hw_lease *lease, struct holdout *holdout)
{
    *holdout = (struct holdout){0};
    for (struct hw_holder *holder = lease->holders; holder; holder = holder->next) {
        hw_session_lock(holder->session);
        holder->left = holder->left || hw_peer_left_lease(holder, lease->node.id);
        if (!holder->left)
            *holdout = holdout_of(holder);
        hw_session_unlock(holder->session);
    }
    return !holdout->holder && hw_lease_end(agent, lease);
}

bool hw_lease_try_to_end(struct hw_agent *agent, struct hw_lease *lease,
                         const struct hw_session **session)
{
    struct holdout holdout;
    bool ended = try_to_end(agent, lease, &holdout);

    *session = holdout.holder ? holdout.holder->session : NULL;
    return ended;
}

/* Ends a lease that the loop has, or puts it where it waits. Returns its line, or 0 for none. */
static uint64_t look_at(struct hw_agent *agent, struct hw_lease *lease, bool *ended)
{
    struct hw_leases *leases = &agent->leases;
    struct holdout holdout;

    if (try_to_end(agent, lease, &holdout)) {
        hw_lease_put(lease);
        *ended = true;
        return 0;
    }
    if (holdout.holder &&
        hw_index_add(&leases->holdouts, &holdout.holder->node, holdout.line, holdout.turn)) {
        holdout.holder->lease = lease;
        return holdout.line;
    }
    lease->next_lingering = leases->lingering;
    leases->lingering = lease;
    return 0;
}

bool hw_leases_progress(struct hw_agent *agent, int64_t now)
{
    struct hw_leases *leases = &agent->leases;
    struct hw_index_node *first;
    bool ended = false;

    hw_leases_collect(leases, now);

    struct hw_lease *fresh = leases->lingering;

    leases->lingering = NULL;
    for (uint64_t line = 0; (first = hw_index_from(&leases->holdouts, line, 0));) {
        line = first->major;
        hw_index_remove(&leases->holdouts, first);
        if (look_at(agent, HW_CONTAINER(first, struct hw_holder, node)->lease, &ended) == line)
            line++;
    }
    for (struct hw_lease *lease; (lease = fresh);) {
        fresh = lease->next_lingering;
        look_at(agent, lease, &ended);
    }
    if (leases->lingering || hw_index_count(&leases->holdouts)) {
        uint64_t gap = SHORTEST_GAP + (uint64_t)labs(now - leases->lingering_since) / 8;

        hw_leases_look_by(leases, hw_now() + (int64_t)hw_min(gap, LONGEST_GAP));
    }
    return ended;
}
