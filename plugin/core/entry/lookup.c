/* Subscribes to a peer's published regions, and finds one by its name or its id. */
#include "plugin/core/entry/lookup.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/wake.h"

/* Subscribes once, or `again`. Returns the number of the last subscription. */
static uint64_t subscribe(struct hw_session *session, bool again)
{
    struct hw_initiator *initiator = hw_initiator_of(session);

    hw_session_lock(session);
    if (again || !initiator->subscribed) {
        hw_session_send(session, HW_FRAME_SUBSCRIBE, NULL, NULL);
        initiator->syncs_sent++;
    }
    initiator->subscribed = true;

    uint64_t number = initiator->syncs_sent;

    hw_session_unlock_and_schedule(session);
    return number;
}

struct refresh {
    struct hw_session *session;
    uint64_t request;
    int status;
};

static bool is_answered(void *arg)
{
    struct refresh *refresh = arg;

    if (hw_initiator_of(refresh->session)->syncs_answered >= refresh->request)
        refresh->status = HAUL_OK;
    else
        refresh->status = hw_session_check_open(refresh->session) ?: HAUL_PENDING;
    return refresh->status != HAUL_PENDING;
}

int hw_lookup_refresh(struct hw_session *session, uint64_t *request, int64_t timeout_ns)
{
    if (*request > hw_initiator_of(session)->syncs_sent)
        return hw_fail(HAUL_EINVAL, "*request is %" PRIu64 "; it must be 0 at first", *request);
    if (!*request)
        *request = subscribe(session, true);

    struct refresh refresh = {session, *request, HAUL_PENDING};

    hw_wait(session->agent, &(struct hw_wait){is_answered, &refresh, timeout_ns, session});
    return refresh.status;
}

int hw_lookup_sync(struct hw_session *session, int64_t timeout_ns)
{
    int status = hw_lookup_refresh(session, &(uint64_t){0}, timeout_ns);

    if (status == HAUL_PENDING)
        return hw_fail(HAUL_ETIMEDOUT,
                       "\"%s\" answered, but the link to it did not come up in time",
                       session->name);
    return status;
}

int hw_lookup_metadata(struct hw_session *session, uint64_t id, void *buffer, size_t *length)
{
    struct hw_region_ref *ref = hw_region_table_by_id(&hw_initiator_of(session)->regions, id);
    size_t room = *length;
    int status = HAUL_OK;

    if (!ref)
        return hw_fail(HAUL_ENOTFOUND, "peer \"%s\" has no region with the id %" PRIu64,
                       session->name, id);
    *length = ref->metadata_length;
    if (buffer && room < *length)
        status = hw_fail(HAUL_ESPACE, "the metadata needs %zu bytes, and the buffer has %zu",
                         *length, room);
    else if (buffer)
        memcpy(buffer, ref->metadata, *length);
    hw_region_ref_put(ref);
    return status;
}

struct lookup {
    struct hw_session *session;
    const char *name;
    struct hw_region_ref *found;
};

static bool is_found(void *arg)
{
    struct lookup *lookup = arg;

    if (!lookup->found && !hw_initiator_of(lookup->session)->outdated)
        lookup->found =
            hw_region_table_by_name(&hw_initiator_of(lookup->session)->regions, lookup->name);
    return lookup->found || hw_session_check_open(lookup->session);
}

int hw_lookup_region(struct hw_session *session, const char *name, int64_t timeout_ns,
                     struct haul_region_info *info)
{
    struct lookup lookup = {session, name};
    int status = hw_check_name("region", name);

    if (status)
        return status;
    subscribe(session, false);
    hw_wait(session->agent, &(struct hw_wait){is_found, &lookup, timeout_ns, session});
    if (lookup.found) {
        hw_region_ref_describe(lookup.found, info);
        hw_region_ref_put(lookup.found);
        return HAUL_OK;
    }
    status = hw_session_check_open(session);
    return status ? status
                  : hw_fail(HAUL_ENOTFOUND, "peer \"%s\" has published no region named \"%s\"",
                            session->name, name);
}
