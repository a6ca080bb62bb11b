/* Begins, revokes and ends the team accesses of a session. */
#include "plugin/core/initiator/team_access.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/channel/host_guard.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

int hw_team_access_begin(struct hw_team_access *access)
{
    int status = hw_session_check_open(access->session);

    HW_ASSERT_LOCKED(access->session);
    if (status)
        return status;
    LIST_INSERT_HEAD(&hw_initiator_of(access->session)->team_accesses, access, entry);
    access->listed = true;
    return HAUL_OK;
}

int hw_team_access_map(struct hw_team_access *access, const struct hw_part *part, int device,
                       struct hw_mapping *mapping)
{
    struct hw_session *session = access->session;
    const struct hw_direct_ops *direct = part->lane_queue ? part->lane_queue->lane->direct : NULL;
    struct nt_host_guard *guard = nt_link_host_guard(&session->link);

    HW_ASSERT_LOCKED(session);
    if (access->status)
        return hw_fail(access->status, "%s", access->reason);
    if (!guard || !direct || !direct->key_map ||
        part->lane_queue->channel->state != HW_CHANNEL_READY)
        return HAUL_ENOPATH;

    int status = direct->key_map(part->keys[0], device, mapping);

    if (status || access->host_guard)
        return status;
    if (!hw_host_guard_enter(guard, hw_initiator_of(session)->epoch))
        return HAUL_PENDING;
    access->host_guard = guard;
    access->channel = part->lane_queue->channel;
    return HAUL_OK;
}

void hw_team_access_revoke(struct hw_team_access *access, int status)
{
    HW_ASSERT_LOCKED(access->session);
    if (access->status || !access->listed)
        return;
    snprintf(access->reason, sizeof(access->reason), "%s", hw_error());
    access->status = status;
    __atomic_store_n(access->report, status, __ATOMIC_RELEASE);
    hw_session_schedule(access->session);
}

static bool names(const struct hw_team_access *access, int side, uint64_t id)
{
    for (uint32_t i = 0; i < access->allowed.counts[side]; i++)
        if (access->allowed.regions[side][i] && access->allowed.regions[side][i]->id == id)
            return true;
    return id == HW_ALL_REGIONS;
}

bool hw_team_access_revoke_region(struct hw_session *session, int side, uint64_t id, int status)
{
    struct hw_team_access *access;
    bool any = false;

    LIST_FOREACH(access, &hw_initiator_of(session)->team_accesses, entry)
        if (names(access, side, id)) {
            hw_team_access_revoke(access, status);
            any = true;
        }
    return any;
}

bool hw_team_access_revoke_channel(struct hw_channel *channel)
{
    struct hw_team_access *access;
    bool any = false;

    LIST_FOREACH(access, &hw_initiator_of(channel->session)->team_accesses, entry)
        if (access->channel == channel) {
            hw_team_access_revoke(access, hw_fail(channel->status, "%s to \"%s\": %s",
                                                  channel->conn.engine->ops->name,
                                                  channel->session->name, channel->reason));
            any = true;
        }
    return any;
}

bool hw_team_access_uses_region(const struct hw_session *session, uint64_t id)
{
    const struct hw_team_access *access;

    LIST_FOREACH(access, &hw_initiator_of(session)->team_accesses, entry)
        if (access->status && names(access, REMOTE, id))
            return true;
    return false;
}

bool hw_team_access_progress(struct hw_session *session)
{
    struct hw_team_access *next;
    bool left = false;

    for (struct hw_team_access *access = LIST_FIRST(&hw_initiator_of(session)->team_accesses);
         access; access = next) {
        next = LIST_NEXT(access, entry);
        if (!access->status || (access->device_guard &&
                                !hw_gpu_device_guard_revoke(access->device_guard, access->status)))
            continue;
        if (access->host_guard)
            hw_host_guard_leave(access->host_guard);
        LIST_REMOVE(access, entry);
        /* From this store on, its team may be freed. */
        access->listed = false;
        hw_wake(session->agent);
        left = true;
    }
    return left;
}

bool hw_team_access_any_draining(const struct hw_session *session)
{
    return hw_team_access_uses_region(session, HW_ALL_REGIONS);
}

bool hw_team_access_any_watched(const struct hw_session *session)
{
    const struct hw_team_access *access;

    LIST_FOREACH(access, &hw_initiator_of(session)->team_accesses, entry)
        if (access->watched)
            return true;
    return false;
}
