/* Stops the transfers that a revocation concerns, and then acknowledges it. */
#include "plugin/core/initiator/drain.h"

#include "plugin/base/error.h"
#include "plugin/core/initiator/grants.h"
#include "plugin/core/initiator/keys.h"
#include "plugin/core/initiator/proofs.h"
#include "plugin/core/initiator/team_access.h"
#include "plugin/core/initiator/uses.h"
#include "plugin/core/state/region.h"
#include "plugin/gpu/gpu.h"

static int revoked(const struct hw_session *session, uint64_t id, enum hw_revoke_cause cause)
{
    if (id == HW_ALL_REGIONS)
        return hw_fail(HAUL_EREVOKED, "peer \"%s\" has revoked this agent's access", session->name);
    return hw_fail(HAUL_EREVOKED, "peer \"%s\" has %s a region of the transfer", session->name,
                   hw_cause_text(cause));
}

static void begin(struct hw_initiator *initiator, struct hw_draining *draining, uint32_t epoch)
{
    draining->epoch = initiator->epoch = epoch;
    STAILQ_INSERT_TAIL(&initiator->draining, draining, entry);
}

/* False if the lease has no grant. */
static bool drain_lease(struct hw_session *session, uint64_t lease, uint32_t epoch)
{
    struct hw_grant *grant = hw_grant_revoke(session, lease);

    if (grant)
        begin(hw_initiator_of(session), &grant->draining, epoch);
    return grant;
}

static void drain_region(struct hw_session *session, uint64_t id, uint32_t epoch,
                         enum hw_revoke_cause cause)
{
    struct hw_initiator *initiator = hw_initiator_of(session);
    struct hw_draining *draining = calloc(1, sizeof(*draining));

    if (!draining) {
        nt_link_fail(&session->link, hw_no_memory("a revocation"));
        return;
    }
    draining->cause = cause;
    begin(initiator, draining, epoch);
    hw_index_add(&initiator->draining_by_region, &draining->node, id, (uintptr_t)draining);
    if (cause == HW_DEREGISTERED)
        hw_region_table_remove(&initiator->regions, id);
    hw_uses_abort(session, id, INT64_MAX, revoked(session, id, cause));
    hw_team_access_revoke_region(session, REMOTE, id, HAUL_EREVOKED);
}

void hw_drain_on_revoke(struct hw_session *session, struct hw_reader *in)
{
    uint64_t scope = hw_get_int(in, 1);
    uint64_t id = hw_get_int(in, 8);
    uint32_t epoch = (uint32_t)hw_get_int(in, 4);
    enum hw_revoke_cause cause = (enum hw_revoke_cause)hw_get_int(in, 1);

    if (in->bad)
        return;
    if (scope == HW_REVOKE_REGION)
        drain_region(session, id, epoch, cause);
    else if (scope == HW_REVOKE_PROOF)
        hw_proofs_forget(session, id);
    else if (scope == HW_REVOKE_BLOBS)
        hw_proofs_revoked(session);
    else
        in->bad = scope != HW_REVOKE_LEASE || !drain_lease(session, id, epoch);
}

static int check_plan(const struct hw_session *session, const struct hw_plan *plan)
{
    const struct hw_index *draining = &hw_initiator_of(session)->draining_by_region;

    if (hw_index_first_of(draining, HW_ALL_REGIONS, 0))
        return revoked(session, HW_ALL_REGIONS, HW_DEREGISTERED);
    for (uint32_t i = 0; i < plan->remote_count; i++) {
        struct hw_index_node *node = hw_index_first_of(draining, plan->remote[i]->id, 0);

        if (node)
            return revoked(session, node->major,
                           HW_CONTAINER(node, struct hw_draining, node)->cause);
    }
    return HAUL_OK;
}

int hw_drain_check(const struct hw_xfer *xfer)
{
    int status = HAUL_OK;

    if (STAILQ_EMPTY(&hw_initiator_of(xfer->session)->draining))
        return HAUL_OK;
    for (unsigned i = 0; i < xfer->part_count && !status; i++)
        status = check_plan(xfer->session, &xfer->parts[i].plan);
    if (!status && xfer->post.flags & HW_POST_SIGNAL)
        status = check_plan(xfer->session, &xfer->signal_part.plan);
    return status;
}

static bool has_drained(struct hw_session *session, struct hw_draining *draining)
{
    if (draining->of_lease)
        return LIST_EMPTY(&HW_CONTAINER(draining, struct hw_grant, draining)->users);
    return !hw_uses_any_active(session, draining->node.major) &&
           !hw_team_access_uses_region(session, draining->node.major);
}

bool hw_drain_step(struct hw_session *session)
{
    struct hw_initiator *initiator = hw_initiator_of(session);
    struct hw_draining *first;
    uint32_t epoch = 0;
    bool drained = false;

    HW_ASSERT_LOCKED(session);
    while ((first = STAILQ_FIRST(&initiator->draining)) && has_drained(session, first)) {
        if (!first->of_lease)
            hw_keys_drop(session, first->node.major);
        /* The target takes the acknowledgement to mean that the memory can be free. */
        if (first->cause == HW_SUSPENDED && session->state == HW_SESSION_OPEN &&
            hw_gpu_is_unmapping())
            break;
        epoch = first->epoch;
        drained = true;
        STAILQ_REMOVE_HEAD(&initiator->draining, entry);
        hw_index_remove(first->of_lease ? &initiator->grants : &initiator->draining_by_region,
                        &first->node);
        free(first);
    }
    if (!drained)
        return false;

    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    hw_put_int(&out, epoch, 4);
    hw_session_send(session, HW_FRAME_REVOKE_ACK, &out, NULL);
    return true;
}
