/* Sends the agent's published regions to the peers that subscribed. */
#include "plugin/core/target/publish.h"

#include "plugin/core/state/wake.h"
#include "plugin/core/wire/blob.h"

/*
 * A deregistration sets `revoked` before it takes the session's lock to send its revocation. So a
 * region is never published after its revocation.
 */
static void send_region(struct hw_session *session, const struct hw_region_ref *ref)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    if (!hw_region_ref_is_published(ref) || hw_region_of(&ref->extent)->revoked)
        return;
    hw_blob_put_region(&out, ref);
    hw_session_send(session, HW_FRAME_PUBLISH, &out,
                    &(struct hw_parcel){ref->metadata, ref->metadata_length});
}

void hw_publish_region(struct hw_agent *agent, struct hw_region *region)
{
    struct hw_session *session;

    if (!hw_region_ref_is_published(&region->ref))
        return;
    for (uint64_t cursor = 0; (session = hw_roster_next(agent, &cursor)); hw_session_put(session)) {
        if (session->is_initiator)
            continue;
        hw_session_lock(session);
        if (hw_target_of(session)->subscribed)
            send_region(session, &region->ref);
        hw_session_unlock_and_touch(session);
    }
}

void hw_publish_on_subscribe(struct hw_session *session)
{
    struct hw_region_ref *ref;
    bool first = !hw_target_of(session)->subscribed;

    /* A repeated subscription only asks for the answer, which follows all that was sent before. */
    hw_target_of(session)->subscribed = true;
    for (uint64_t id = 0; first && (ref = hw_region_table_after(&session->agent->regions, id));
         hw_region_ref_put(ref)) {
        id = ref->extent.id;
        send_region(session, ref);
    }
    hw_session_send(session, HW_FRAME_SYNCED, NULL, NULL);
}
