/* Sends the agent's published regions to the peers that subscribed, and reach them. */
#include "plugin/core/target/publish.h"

#include "plugin/core/state/wake.h"
#include "plugin/core/target/access.h"
#include "plugin/core/wire/blob.h"

/*
 * A deregistration closes the region before it takes the session's lock to send its revocation. So
 * a region is never published after its revocation.
 */
void hw_publish_to(struct hw_session *session, const struct hw_region_ref *ref)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    if (!hw_target_of(session)->subscribed || !hw_region_ref_is_published(ref) ||
        hw_region_is_deregistered(hw_region_of(&ref->extent)) ||
        !hw_access_in_scope(session, &ref->extent))
        return;
    hw_blob_put_region(&out, ref);
    hw_session_send(session, HW_FRAME_PUBLISH, &out,
                    &(struct hw_msg){ref->metadata, ref->metadata_length});
}

void hw_publish_region(struct hw_agent *agent, struct hw_region *region)
{
    struct hw_session *session;

    if (!hw_region_ref_is_published(&region->ref))
        return;
    FOR_EACH_SESSION(session, agent, HW_ALL_PEERS) {
        if (session->is_initiator)
            continue;
        hw_session_lock(session);
        hw_publish_to(session, &region->ref);
        hw_session_unlock_and_schedule(session);
    }
}

void hw_publish_all(struct hw_session *session)
{
    struct hw_region_ref *ref;

    for (uint64_t id = 0; (ref = hw_region_table_after(&session->agent->regions, id));
         hw_region_ref_put(ref)) {
        id = ref->extent.id;
        hw_publish_to(session, ref);
    }
}

void hw_publish_on_subscribe(struct hw_session *session, struct hw_reader *in)
{
    /* A repeated subscription only asks for the answer, which follows all that was sent before. */
    if (!hw_target_of(session)->subscribed) {
        hw_target_of(session)->subscribed = true;
        hw_publish_all(session);
    }
    hw_session_send(session, HW_FRAME_SYNCED, NULL, NULL);
}
