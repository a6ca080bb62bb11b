/* Applies a revocation to each of an agent's sessions. */
#include "plugin/core/progress/revocation.h"

#include "plugin/core/initiator/order.h"
#include "plugin/core/target/revoke.h"

static bool session_is_clear(struct hw_revocation *revocation, struct hw_session *session)
{
    if (!revocation->region)
        return revocation->peer_id ? hw_peer_left_all(session) : hw_peer_left_old_blobs(session);
    if (session->is_initiator)
        return hw_order_revoke_local(session, &revocation->region->ref.extent);
    return hw_peer_left_region(session, revocation->region, !revocation->started);
}

static struct hw_session *next_session(const struct hw_revocation *revocation, uint64_t *cursor)
{
    return !revocation->peer_id
               ? hw_peer_table_next(revocation->agent, cursor)
               : hw_peer_table_next_of(revocation->agent, revocation->peer_id, cursor);
}

bool hw_revocation_done(void *arg)
{
    struct hw_revocation *revocation = arg;
    struct hw_session *session;
    bool clear = true;

    for (uint64_t cursor = 0; (session = next_session(revocation, &cursor));
         hw_session_put(session)) {
        if (!revocation->region && session->is_initiator)
            continue;
        hw_session_lock(session);
        if (!session_is_clear(revocation, session)) {
            memcpy(revocation->blocker, session->name, sizeof(revocation->blocker));
            clear = false;
        }
        hw_session_unlock(session);
    }
    revocation->started = true;
    return clear && !(revocation->region && revocation->region->gpu_users);
}
