/* Applies a revocation to each of an agent's sessions. */
#include "plugin/core/progress/revocation.h"

#include "plugin/core/initiator/order.h"
#include "plugin/core/target/revoke.h"

static bool session_is_clear(struct hw_sweep *sweep, struct hw_session *session)
{
    if (!sweep->region)
        return sweep->peer_id ? hw_peer_left_all(session) : hw_peer_left_old_blobs(session);
    if (session->is_initiator)
        return hw_order_drop_region(session, &sweep->region->ref.extent);
    return hw_peer_left_region(session, sweep->region, !sweep->started);
}

static struct hw_session *next_session(const struct hw_sweep *sweep, uint64_t *cursor)
{
    return !sweep->peer_id ? hw_peer_table_next(sweep->agent, cursor)
                           : hw_peer_table_next_of(sweep->agent, sweep->peer_id, cursor);
}

bool hw_sweep_is_clear(void *arg)
{
    struct hw_sweep *sweep = arg;
    struct hw_session *session;
    bool clear = true;

    for (uint64_t cursor = 0; (session = next_session(sweep, &cursor)); hw_session_put(session)) {
        if (!sweep->region && session->is_initiator)
            continue;
        hw_session_lock(session);
        if (!session_is_clear(sweep, session)) {
            memcpy(sweep->holdout, session->name, sizeof(sweep->holdout));
            clear = false;
        }
        hw_session_unlock(session);
    }
    sweep->started = true;
    return clear && !(sweep->region && sweep->region->gpu_users);
}
