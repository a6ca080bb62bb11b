/* Begins, evicts and ends the stays of a session. */
#include "plugin/core/initiator/team_access.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/channel/host_guard.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

int hw_stay_begin(struct hw_stay *stay)
{
    int status = hw_session_check_open(stay->session);

    HW_ASSERT_LOCKED(stay->session);
    if (status)
        return status;
    LIST_INSERT_HEAD(&hw_initiator_of(stay->session)->stays, stay, entry);
    stay->listed = true;
    return HAUL_OK;
}

int hw_stay_map(struct hw_stay *stay, const struct hw_part *part, int device,
                struct hw_mapping *mapping)
{
    struct hw_session *session = stay->session;
    const struct hw_direct_ops *direct = part->track ? part->track->lane->direct : NULL;
    struct nt_gate *gate = nt_link_gate(&session->link);

    HW_ASSERT_LOCKED(session);
    if (stay->status)
        return hw_fail(stay->status, "%s", stay->reason);
    if (!gate || !direct || !direct->key_map || part->track->channel->state != HW_CHANNEL_READY)
        return HAUL_ENOPATH;

    int status = direct->key_map(part->keys[0], device, mapping);

    if (status || stay->gate)
        return status;
    if (!hw_gate_enter(gate, hw_initiator_of(session)->epoch))
        return HAUL_PENDING;
    stay->gate = gate;
    stay->channel = part->track->channel;
    return HAUL_OK;
}

void hw_stay_evict(struct hw_stay *stay, int status)
{
    HW_ASSERT_LOCKED(stay->session);
    if (stay->status || !stay->listed)
        return;
    snprintf(stay->reason, sizeof(stay->reason), "%s", hw_error());
    stay->status = status;
    __atomic_store_n(stay->report, status, __ATOMIC_RELEASE);
    hw_loop_touch(stay->session);
}

static bool names(const struct hw_stay *stay, int side, uint64_t id)
{
    for (uint32_t i = 0; i < stay->reach.counts[side]; i++)
        if (stay->reach.regions[side][i] && stay->reach.regions[side][i]->id == id)
            return true;
    return id == HW_ALL_REGIONS;
}

bool hw_stays_evict(struct hw_session *session, int side, uint64_t id, int status)
{
    struct hw_stay *stay;
    bool any = false;

    LIST_FOREACH(stay, &hw_initiator_of(session)->stays, entry)
        if (names(stay, side, id)) {
            hw_stay_evict(stay, status);
            any = true;
        }
    return any;
}

bool hw_stays_evict_from(struct hw_channel *channel)
{
    struct hw_stay *stay;
    bool any = false;

    LIST_FOREACH(stay, &hw_initiator_of(channel->session)->stays, entry)
        if (stay->channel == channel) {
            hw_stay_evict(stay, hw_fail(channel->status, "%s to \"%s\": %s",
                                        channel->conn.engine->ops->name, channel->session->name,
                                        channel->reason));
            any = true;
        }
    return any;
}

bool hw_stays_name(const struct hw_session *session, uint64_t id)
{
    const struct hw_stay *stay;

    LIST_FOREACH(stay, &hw_initiator_of(session)->stays, entry)
        if (stay->status && names(stay, REMOTE, id))
            return true;
    return false;
}

bool hw_stays_step(struct hw_session *session)
{
    struct hw_stay *next;
    bool left = false;

    for (struct hw_stay *stay = LIST_FIRST(&hw_initiator_of(session)->stays); stay; stay = next) {
        next = LIST_NEXT(stay, entry);
        if (!stay->status ||
            (stay->guard && !hw_gpu_device_guard_revoke(stay->guard, stay->status)))
            continue;
        if (stay->gate)
            hw_gate_leave(stay->gate);
        LIST_REMOVE(stay, entry);
        /* From this store on, its team may be freed. */
        stay->listed = false;
        hw_wake(session->agent);
        left = true;
    }
    return left;
}

bool hw_stays_are_leaving(const struct hw_session *session)
{
    return hw_stays_name(session, HW_ALL_REGIONS);
}

bool hw_stays_are_watched(const struct hw_session *session)
{
    const struct hw_stay *stay;

    LIST_FOREACH(stay, &hw_initiator_of(session)->stays, entry)
        if (stay->watched)
            return true;
    return false;
}
