/* Answers a peer that asks for a key, or whether its keys still reach the regions' memory. */
#include "plugin/core/target/export.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/channel.h"
#include "plugin/core/target/access.h"
#include "plugin/core/target/revoke.h"

static int export(struct hw_lane_queue *lane_queue, struct hw_region *region, struct hw_msg *msg)
{
    struct hw_session *session = lane_queue->channel->session;
    struct hw_lane *lane = lane_queue->lane;
    void *mem;
    int status = lane->refused ? hw_fail(HAUL_ENOPATH, "%s", lane->refused)
                               : hw_region_mem(region, lane_queue->channel->engine, true, &mem);

    if (!status)
        status = hw_region_verify(region, true);
    if (!status)
        status = hw_access_note_export(session, region->ref.extent.id, lane);
    return status ? status : lane->direct->key_export(lane, &region->ref.extent, mem, msg);
}

/* The target cannot check a direct access, so the initiator's record of the region must be true. */
static int check_claim(const struct hw_extent *region, const struct hw_extent *claim)
{
    if (claim->address != region->address || claim->length != region->length)
        return hw_fail(HAUL_ERANGE, "the region lies elsewhere than the blob says");
    if (region->flags & ~claim->flags & HAUL_REGION_READ_ONLY)
        return hw_fail(HAUL_EDENIED, "the region is read-only, though the blob does not say so");
    return HAUL_OK;
}

void hw_export_on_ask(struct hw_session *session, struct hw_reader *in)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));
    struct hw_msg msg = {0};
    struct hw_region *region = NULL;
    struct hw_extent claim = {0};
    uint64_t id;
    struct hw_lane_queue *lane_queue = hw_key_get_header(session, in, &id);

    claim.address = hw_get_int(in, 8);
    claim.length = hw_get_int(in, 8);
    claim.flags = (uint32_t)hw_get_int(in, 4);
    if (!lane_queue || in->bad)
        return;

    int status = hw_access_check(session, hw_target_of(session)->epoch);

    if (!status) {
        status = hw_access_region(session, id, false, &region);
        if (!region)
            return; /* the revocation that this has sent is the answer */
    }
    if (!status)
        status = check_claim(&region->ref.extent, &claim);
    if (!status)
        status = export(lane_queue, region, &msg);
    hw_key_put_header(&out, lane_queue, id);
    hw_put_int(&out, !status && region->movable ? HW_KEY_MOVABLE : 0, 1);
    hw_put_outcome(&out, status, hw_error());
    hw_session_send(session, HW_FRAME_KEY, &out, status ? NULL : &msg);
}

/* A region that fails the check is revoked ahead of the answer. */
void hw_export_on_check(struct hw_session *session, struct hw_reader *in)
{
    while (in->left && !in->bad) {
        struct hw_region_ref *ref =
            hw_region_table_by_id(&session->agent->regions, hw_get_int(in, 8));
        struct hw_region *region = ref ? hw_region_of(&ref->extent) : NULL;

        if (region && hw_region_verify(region, false))
            hw_target_revoke(session,
                             &(struct hw_revocation){HW_REVOCATION_REGION, .region = region}, NULL);
        hw_region_ref_put(ref);
    }
    hw_session_send(session, HW_FRAME_CHECKED, NULL, NULL);
}
