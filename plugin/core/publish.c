#include "plugin/core/publish.h"

#include "plugin/base/error.h"
#include "plugin/core/blob.h"

/* A deregistration sets `revoked` before it takes the session's lock, so it is never overtaken. */
static void send_region(struct hw_session *session, const struct hw_area *area)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    if (!area->name[0] || hw_region_of(&area->extent)->revoked)
        return;
    hw_blob_put_region(&out, area);
    hw_session_send(session, HW_FRAME_PUBLISH, &out, NULL);
}

void hw_publish_region(struct hw_agent *agent, struct hw_region *region)
{
    struct hw_session *session;

    if (!region->name[0])
        return;
    for (uint64_t cursor = 0; (session = hw_roster_next(agent, &cursor)); hw_session_put(session)) {
        if (session->outbound)
            continue;
        hw_session_lock(session);
        if (session->target.subscribed)
            send_region(session, &region->area);
        hw_session_unlock_and_touch(session);
    }
}

void hw_publish_on_subscribe(struct hw_session *session)
{
    struct hw_area *area;

    if (session->target.subscribed)
        return;
    session->target.subscribed = true;
    for (uint64_t id = 0; (area = hw_table_after(&session->agent->regions, id));
         hw_area_put(area)) {
        id = area->extent.id;
        send_region(session, area);
    }
    hw_session_send(session, HW_FRAME_SYNCED, NULL, NULL);
}

/* A subscription is answered in the order of the ids, so a name that was passed over is withdrawn.
 */
static void confirm(struct hw_initiator *initiator, uint64_t confirmed)
{
    struct hw_area *area;
    uint64_t id = initiator->synced_id;

    while (!initiator->synced && id < confirmed &&
           (area = hw_table_after(&initiator->regions, id))) {
        id = area->extent.id;
        if (id < confirmed && area->name[0])
            hw_table_remove(&initiator->regions, id);
        hw_area_put(area);
    }
    initiator->synced_id = confirmed;
}

void hw_publish_on_synced(struct hw_session *session)
{
    confirm(&session->initiator, UINT64_MAX);
    session->initiator.outdated = false;
    session->initiator.synced = true;
    hw_wake(session->agent);
}

void hw_publish_on_region(struct hw_session *session, struct hw_reader *in)
{
    char name[HAUL_MAX_NAME + 1];
    struct hw_extent extent;

    if (!hw_blob_get_region(in, &extent, name)) {
        in->bad = true;
        return;
    }
    confirm(&session->initiator, extent.id);

    struct hw_area *area = hw_area_new(&extent, name);
    int status =
        area ? hw_table_add(&session->initiator.regions, area) : hw_no_memory("a peer's region");

    hw_area_put(area);
    if (status)
        nt_link_fail(&session->link, status);
    hw_wake(session->agent);
}

static void subscribe(struct hw_session *session)
{
    hw_session_lock(session);
    if (!session->initiator.subscribed)
        hw_session_send(session, HW_FRAME_SUBSCRIBE, NULL, NULL);
    session->initiator.subscribed = true;
    hw_session_unlock_and_touch(session);
}

static bool is_synced(void *arg)
{
    struct hw_session *session = arg;

    return session->initiator.synced || hw_session_check_open(session);
}

int hw_publish_sync(struct hw_session *session, int64_t timeout_ns)
{
    subscribe(session);
    if (!hw_wait(session->agent, &(struct hw_wait){is_synced, session, timeout_ns, session}))
        return hw_fail(HAUL_ETIMEDOUT, "\"%s\" answered, but its notify channel did not in time",
                       session->name);
    return session->initiator.synced ? HAUL_OK : hw_session_check_open(session);
}

struct lookup {
    struct hw_session *session;
    const char *name;
    struct hw_area *found;
};

static bool is_found(void *arg)
{
    struct lookup *lookup = arg;

    if (!lookup->found && !lookup->session->initiator.outdated)
        lookup->found = hw_table_by_name(&lookup->session->initiator.regions, lookup->name);
    return lookup->found || hw_session_check_open(lookup->session);
}

int hw_publish_lookup(struct hw_session *session, const char *name, int64_t timeout_ns,
                      struct haul_region_info *info)
{
    struct lookup lookup = {session, name};
    int status = hw_check_name("region", name);

    if (status)
        return status;
    subscribe(session);
    hw_wait(session->agent, &(struct hw_wait){is_found, &lookup, timeout_ns, session});
    if (lookup.found) {
        hw_area_describe(lookup.found, info);
        hw_area_put(lookup.found);
        return HAUL_OK;
    }
    status = hw_session_check_open(session);
    return status ? status
                  : hw_fail(HAUL_ENOTFOUND, "peer \"%s\" has published no region named \"%s\"",
                            session->name, name);
}
