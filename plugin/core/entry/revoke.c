/* Goes through an agent's sessions until a revocation has taken effect in all. */
#include "plugin/core/entry/revoke.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/progress/revocation.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/stale_rkeys.h"
#include "plugin/core/target/lease_end.h"

static int run(struct hw_revocation *revocation)
{
    struct hw_agent *agent = revocation->agent;

    if (hw_wait(agent, &(struct hw_wait){hw_revocation_done, revocation, agent->config.busy_ns,
                                         NULL, HW_REVOCATION_POLL_INTERVAL}))
        return HAUL_OK;
    if (!revocation->blocker[0])
        return hw_fail(HAUL_EBUSY, "the GPU has yet to change or read a counter in the region");
    return hw_fail(HAUL_EBUSY, "a transfer with \"%s\" is still in the middle of a copy",
                   revocation->blocker);
}

int hw_revoke_region(struct hw_region *region)
{
    return run(&(struct hw_revocation){region->agent, region});
}

int hw_revoke_peer(struct hw_agent *agent, uint64_t peer_id)
{
    int status = hw_peer_table_set_revoked(agent, peer_id, true);

    if (!status)
        status = run(&(struct hw_revocation){agent, NULL, peer_id});
    /* After the sweep, since a session that ends during it leaves its keys there. */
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
        status = run(&(struct hw_revocation){agent});
    if (!status && hw_stale_rkeys_any(agent))
        status = hw_fail(HAUL_EBUSY, "a peer fell silent while it held keys that the NIC still "
                                     "honours: deregister the regions that it used");
    return status;
}

struct ending {
    struct hw_agent *agent;
    struct hw_lease *lease;
    const struct hw_session *blocker;
};

static bool lease_has_ended(void *arg)
{
    struct ending *ending = arg;

    return hw_lease_try_to_end(ending->agent, ending->lease, &ending->blocker);
}

int hw_revoke_lease(struct hw_agent *agent, uint64_t id, int64_t timeout_ns)
{
    struct ending ending = {agent, hw_lease_close(agent, id)};
    int status = HAUL_OK;

    if (!ending.lease)
        return HAUL_OK;
    if (!hw_wait(agent, &(struct hw_wait){lease_has_ended, &ending, timeout_ns, NULL,
                                          HW_REVOCATION_POLL_INTERVAL}) &&
        hw_lease_announce(agent, ending.lease))
        status = ending.blocker
                     ? hw_fail(HAUL_EBUSY, "\"%s\" may still be copying under lease %" PRIu64,
                               ending.blocker->name, id)
                     : hw_fail(HAUL_EBUSY, "out of memory for the event of lease %" PRIu64, id);
    hw_lease_put(ending.lease);
    return status;
}

int hw_restore_peer(struct hw_agent *agent, uint64_t peer_id)
{
    struct hw_session *session;
    int status = hw_peer_table_set_revoked(agent, peer_id, false);

    for (uint64_t cursor = 0; (session = hw_peer_table_next_of(agent, peer_id, &cursor));
         hw_session_put(session)) {
        if (session->is_initiator)
            continue;
        hw_session_lock(session);
        hw_target_of(session)->access_revoked = false;
        hw_session_unlock(session);
    }
    return status;
}
