/* Checks each access that a peer asks for, and sends revocations. */
#include "plugin/core/target/access.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/channel.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

/* Epochs wrap around, so one that is kept for comparison must stay within this of the present. */
#define MAX_EPOCH_DISTANCE (1u << 30)

void hw_access_send_revoke(struct hw_session *session, enum hw_revoke_scope scope, uint64_t id,
                           bool raise, enum hw_revoke_cause cause)
{
    struct hw_target *target = hw_target_of(session);
    struct nt_host_guard *guard = nt_link_host_guard(&session->link);
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    target->epoch += raise;
    if (target->epoch - target->revoked_epoch > MAX_EPOCH_DISTANCE)
        target->revoked_epoch = target->epoch - MAX_EPOCH_DISTANCE;
    if (raise && guard)
        guard->epoch = target->epoch;
    hw_put_int(&out, scope, 1);
    hw_put_int(&out, id, 8);
    hw_put_int(&out, target->epoch, 4);
    hw_put_int(&out, cause, 1);
    hw_session_send(session, HW_FRAME_REVOKE, &out, NULL);
    hw_session_schedule(session);
}

void hw_access_revoke_proof(struct hw_session *session, uint64_t id)
{
    struct hw_index_node *node = hw_index_find(&hw_target_of(session)->proved, id, 0);

    if (node)
        hw_index_remove(&hw_target_of(session)->proved, node);
    free(node);
    hw_access_send_revoke(session, HW_REVOKE_PROOF, id, false, HW_DEREGISTERED);
}

void hw_access_on_grant_ask(struct hw_session *session, struct hw_reader *in)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));
    uint64_t lease = hw_get_int(in, 8);

    if (in->bad)
        return;

    int status = hw_lease_enter(session, lease, true);

    hw_put_int(&out, lease, 8);
    hw_put_outcome(&out, status, hw_error());
    hw_session_send(session, HW_FRAME_GRANT, &out, NULL);
}

int hw_access_check(const struct hw_session *session, uint32_t epoch)
{
    const struct hw_target *target = hw_target_of(session);

    HW_ASSERT_LOCKED(session);
    if (session->superseded)
        return hw_fail(HAUL_ELOST, "the initiator has moved on to a new connection");
    if (target->access_revoked || hw_epoch_before(epoch, target->revoked_epoch) ||
        target->generation != session->agent->secrets.generation)
        return hw_fail(HAUL_EREVOKED, "the target has revoked this agent's access");
    return HAUL_OK;
}

bool hw_access_in_scope(const struct hw_session *session, const struct hw_extent *region)
{
    const struct hw_target *target = hw_target_of(session);

    return target->has_full_scope || hw_index_find(&target->proved, region->id, 0) ||
           hw_index_find(&target->proved, region->address, region->length);
}

/* A copy would crash the program's context. Programs unmap whole regions, so one look will do. */
static bool is_mapped(const struct hw_extent *extent)
{
    uint64_t identity;

    return !hw_gpu_identify(extent->device, extent->address, 1, &identity);
}

int hw_access_region(struct hw_session *session, uint64_t id, bool write, struct hw_region **region)
{
    struct hw_target *target = hw_target_of(session);

    HW_ASSERT_LOCKED(session);
    if (!target->recent || target->recent->extent.id != id) {
        hw_region_ref_put(target->recent);
        target->recent = hw_region_table_by_id(&session->agent->regions, id);
    }
    *region = target->recent ? hw_region_of(&target->recent->extent) : NULL;
    if (!*region || hw_region_is_deregistered(*region)) {
        /*
         * Unless it is told, the peer goes on choosing this region over an older one at its
         * address.
         */
        if (id != HW_ALL_REGIONS)
            hw_access_send_revoke(session, HW_REVOKE_REGION, id, false, HW_DEREGISTERED);
        *region = NULL;
        return hw_fail(HAUL_EREVOKED, "the target has deregistered the region");
    }
    if (!hw_access_in_scope(session, &target->recent->extent))
        return hw_fail(HAUL_EDENIED, "no blob of the target that was loaded lists the region");
    if (hw_region_is_closed(*region) || ((*region)->movable && !is_mapped(&target->recent->extent)))
        return hw_fail(HAUL_EREVOKED, "the target has %s the region",
                       hw_cause_text(hw_region_cause(*region)));
    if (write && target->recent->extent.flags & HAUL_REGION_READ_ONLY)
        return hw_fail(HAUL_EDENIED, "the target's region is read-only");
    return HAUL_OK;
}

struct hw_export *hw_access_export(struct hw_session *session, uint64_t id)
{
    return HW_INDEX_OWNER(hw_index_find(&hw_target_of(session)->exports, id, 0), struct hw_export,
                          node);
}

int hw_access_note_export(struct hw_session *session, uint64_t id, const struct hw_lane *lane)
{
    struct hw_target *target = hw_target_of(session);
    struct hw_export *export = hw_access_export(session, id);

    HW_ASSERT_LOCKED(session);
    if (!export) {
        export = malloc(sizeof(*export));
        if (!export)
            return hw_no_memory("a key");
        hw_index_add(&target->exports, &export->node, id, 0);
    }
    export->revoked = false;
    target->keys_outlive_conn |= !(lane->flags & HW_LANE_CLOSE_REVOKES);
    if (lane->flags & HW_LANE_SIGNALS)
        session->agent->silent_signals = true;
    return HAUL_OK;
}

const struct hw_extent *hw_conn_region(struct hw_conn *conn, uint64_t id, void **mem)
{
    struct hw_channel *channel = hw_channel_of(conn);
    struct hw_session *session = channel->session;
    struct hw_region *region;

    if (session->is_initiator || hw_access_check(session, hw_target_of(session)->epoch) ||
        hw_access_region(session, id, false, &region) ||
        (mem && hw_region_mem(region, channel->engine, true, mem)))
        return NULL;
    return &region->ref.extent;
}
