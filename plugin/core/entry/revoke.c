/* Revokes a peer, all blobs or a lease. Regions are revoked in register.c. */
#include "plugin/core/entry/revoke.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/progress/revocation.h"
#include "plugin/core/state/session.h"
#include "plugin/core/state/stale_rkeys.h"

int hw_revoke_peer(struct hw_agent *agent, uint64_t peer_id)
{
    int status = hw_peer_table_set_revoked(agent, peer_id, true);

    if (!status)
        status = hw_revocation_wait(agent,
                                    &(struct hw_revocation){HW_REVOCATION_PEER, .peer_id = peer_id},
                                    agent->config.busy_ns);
    /* After the wait, since a session that ends during it leaves its keys there. */
    if (!status && hw_stale_rkeys_of_peer(agent, peer_id))
        status = hw_fail(HAUL_EBUSY,
                         "peer %016" PRIx64
                         " fell silent while it held keys that the NIC still honours: deregister "
                         "the regions that it used, or wait until it connects again",
                         peer_id);
    return status;
}

int hw_revoke_blobs(struct hw_agent *agent)
{
    int status = hw_secrets_replace(&agent->secrets);

    if (!status)
        status = hw_revocation_wait(
            agent, &(struct hw_revocation){HW_REVOCATION_BLOBS, .peer_id = HW_ALL_PEERS},
            agent->config.busy_ns);
    if (!status && hw_stale_rkeys_any(agent))
        status = hw_fail(HAUL_EBUSY, "a peer fell silent while it held keys that the NIC still "
                                     "honours: deregister the regions that it used");
    return status;
}

int hw_revoke_lease(struct hw_agent *agent, uint64_t id, int64_t timeout_ns)
{
    struct hw_revocation revocation = {HW_REVOCATION_LEASE, .lease = hw_lease_close(agent, id)};

    if (!revocation.lease)
        return HAUL_OK;

    int status = hw_revocation_wait(agent, &revocation, timeout_ns);

    if (status && !hw_lease_defer(agent, revocation.lease))
        status = HAUL_OK;
    hw_lease_put(revocation.lease);
    return status;
}

int hw_restore_peer(struct hw_agent *agent, uint64_t peer_id)
{
    struct hw_session *session;
    int status = hw_peer_table_set_revoked(agent, peer_id, false);

    FOR_EACH_SESSION(session, agent, peer_id) {
        if (session->is_initiator)
            continue;
        hw_session_lock(session);
        hw_target_of(session)->access_revoked = false;
        hw_session_unlock(session);
    }
    return status;
}
