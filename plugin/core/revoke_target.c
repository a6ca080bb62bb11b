/* Revocation as the owner of the memory sees it. */
#include "plugin/base/error.h"
#include "plugin/core/channel.h"
#include "plugin/core/revoke.h"
#include "plugin/core/xfer.h"

/* A killed process loses its socket a moment before the driver has stopped its GPU work. */
#define DEATH_GRACE (250 * HW_MS)
#define GATE_POLL (200 * HW_US)

struct export
{
    uint64_t id;
    uint32_t epoch; /* of its revocation */
    bool revoked;
};

static void send_revoke(struct hw_session *session, uint64_t id, bool raise)
{
    struct nt_gate *gate = nt_link_gate(&session->link);
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    session->target.epoch += raise;
    if (raise && gate)
        gate->epoch = session->target.epoch;
    hw_put_int(&out, id, 8);
    hw_put_int(&out, session->target.epoch, 4);
    hw_session_send(session, HW_FRAME_REVOKE, &out, NULL);
    hw_loop_touch(session);
}

int hw_access_check(const struct hw_session *session, uint32_t epoch)
{
    const struct hw_target *target = &session->target;

    if (session->superseded)
        return hw_fail(HAUL_ELOST, "the initiator has moved on to a new connection");
    if (target->barred || hw_epoch_before(epoch, target->barred_epoch))
        return hw_fail(HAUL_EREVOKED, "the target has revoked this agent's access");
    return HAUL_OK;
}

int hw_access_region(struct hw_session *session, uint64_t id, bool write, struct hw_region **region)
{
    struct hw_target *target = &session->target;

    if (!target->recent || target->recent->extent.id != id) {
        hw_area_put(target->recent);
        target->recent = hw_table_by_id(&session->agent->regions, id);
    }
    *region = target->recent ? hw_region_of(&target->recent->extent) : NULL;
    if (!*region || (*region)->revoked) {
        /* Or the peer would go on choosing it over an older region that covers the same memory. */
        if (id != HW_ALL_REGIONS)
            send_revoke(session, id, false);
        return hw_fail(HAUL_EREVOKED, "the target has deregistered the region");
    }
    if (write && target->recent->extent.flags & HAUL_REGION_READ_ONLY)
        return hw_fail(HAUL_EDENIED, "the target's region is read-only");
    return HAUL_OK;
}

int hw_revoke_note_export(struct hw_session *session, uint64_t id, const struct hw_lane *lane)
{
    struct hw_target *target = &session->target;
    size_t index;
    struct export *export = hw_array_find(&target->exports, id, sizeof(*export), &index);

    if (!export && !(export = hw_array_insert(&target->exports, index, sizeof(*export))))
        return hw_no_memory("a key");
    *export = (struct export){.id = id};
    target->soft_exports |= !(lane->flags & HW_LANE_CLOSE_REVOKES);
    if (lane->flags & HW_LANE_SIGNALS)
        session->agent->silent_signals = true;
    return HAUL_OK;
}

void hw_revoke_on_ack(struct hw_session *session, struct hw_reader *in)
{
    struct hw_target *target = &session->target;
    uint32_t epoch = (uint32_t)hw_get_int(in, 4);

    if (hw_epoch_before(target->epoch, epoch))
        in->bad = true;
    if (!in->bad && hw_epoch_before(target->quiet_epoch, epoch))
        target->quiet_epoch = epoch;
    hw_wake(session->agent);
}

void hw_revoke_gate(struct hw_session *session)
{
    struct nt_gate *gate = nt_link_gate(&session->link);

    if (gate)
        gate->epoch = ++session->target.epoch;
}

bool hw_revoke_gate_is_empty(struct hw_session *session)
{
    const struct nt_gate *gate = nt_link_gate(&session->link);

    if (!gate || !gate->inside)
        return true;

    int64_t since = session->state == HW_SESSION_OPEN ? 0 : nt_link_hung_up_at(&session->link);

    return since && hw_now() - since > DEATH_GRACE;
}

/* Whether the peer's direct accesses obey the revocation of `epoch`, on this host. */
static bool gate_is_past(struct hw_session *session, uint32_t epoch)
{
    struct hw_target *target = &session->target;

    if (hw_epoch_before(target->quiet_epoch, epoch) && hw_revoke_gate_is_empty(session))
        target->quiet_epoch = target->epoch;
    return !hw_epoch_before(target->quiet_epoch, epoch);
}

/* Between hosts, deregistering with the engine stops the peer. */
static bool peer_is_off(struct hw_session *session, const struct hw_region *region, bool first)
{
    struct hw_target *target = &session->target;
    uint64_t id = region->area.extent.id;
    size_t index;
    struct export *export = hw_array_find(&target->exports, id, sizeof(*export), &index);

    if (export && !export->revoked) {
        send_revoke(session, id, true);
        *export = (struct export){id, target->epoch, true};
    } else if (first && !export && target->subscribed && region->name[0]) {
        send_revoke(session, id, false);
    }
    if (export && session->link.shared && !gate_is_past(session, export->epoch))
        return false;
    if (export)
        hw_array_remove(&target->exports, index, sizeof(*export));
    return hw_channels_drop_jobs(session);
}

struct sweep {
    struct hw_agent *agent;
    struct hw_region *region; /* or NULL, for all that `peer_id` can reach */
    uint64_t peer_id;
    bool started;
    char holdout[HAUL_MAX_NAME + 1];
};

static void bar(struct hw_session *session)
{
    struct hw_target *target = &session->target;

    target->barred = true;
    if (session->state == HW_SESSION_LOST)
        return; /* it is being admitted, and has had no access yet */
    send_revoke(session, HW_ALL_REGIONS, true);
    target->barred_epoch = target->epoch;
    if (!session->link.shared && target->exports.count) {
        hw_set_error("the target has revoked this agent's access");
        hw_channels_fail(session, HAUL_EREVOKED);
    }
}

void hw_revoke_admitted(struct hw_session *session)
{
    if (session->target.barred && !session->target.barred_epoch)
        bar(session);
}

static bool peer_is_out(struct hw_session *session)
{
    struct hw_target *target = &session->target;

    if (session->state == HW_SESSION_ENDED)
        return true;
    if (!target->barred)
        bar(session);
    if (!hw_channels_drop_jobs(session))
        return false;
    if (session->link.shared)
        return gate_is_past(session, target->barred_epoch);
    if (!target->exports.count || !hw_epoch_before(target->quiet_epoch, target->barred_epoch))
        return true;
    return !target->soft_exports && hw_channels_are_closed(session);
}

static bool session_is_clear(struct sweep *sweep, struct hw_session *session)
{
    if (!sweep->region)
        return peer_is_out(session);
    if (session->outbound)
        return hw_order_drop_region(session, &sweep->region->area.extent);
    return peer_is_off(session, sweep->region, !sweep->started);
}

static bool all_are_clear(void *arg)
{
    struct sweep *sweep = arg;
    struct hw_session *session;
    bool clear = true;

    for (uint64_t cursor = 0; (session = hw_roster_next(sweep->agent, &cursor));
         hw_session_put(session)) {
        if (!sweep->region && (session->outbound || session->peer_id != sweep->peer_id))
            continue;
        hw_session_lock(session);
        if (!session_is_clear(sweep, session)) {
            memcpy(sweep->holdout, session->name, sizeof(sweep->holdout));
            clear = false;
        }
        hw_session_unlock(session);
    }
    sweep->started = true;
    return clear;
}

static int run(struct sweep *sweep)
{
    struct hw_agent *agent = sweep->agent;

    if (hw_wait(agent,
                &(struct hw_wait){all_are_clear, sweep, agent->config.busy_ns, NULL, GATE_POLL}))
        return HAUL_OK;
    return hw_fail(HAUL_EBUSY, "a transfer with \"%s\" is still in the middle of a copy",
                   sweep->holdout);
}

int hw_revoke_region(struct hw_region *region)
{
    return run(&(struct sweep){region->agent, region});
}

int hw_revoke_peer(struct hw_agent *agent, uint64_t peer_id)
{
    int status = hw_roster_bar(agent, peer_id, true);

    return status ? status : run(&(struct sweep){agent, NULL, peer_id});
}

int hw_restore_peer(struct hw_agent *agent, uint64_t peer_id)
{
    struct hw_session *session;
    int status = hw_roster_bar(agent, peer_id, false);

    for (uint64_t cursor = 0; (session = hw_roster_next(agent, &cursor)); hw_session_put(session)) {
        if (session->outbound || session->peer_id != peer_id)
            continue;
        hw_session_lock(session);
        session->target.barred = false;
        hw_session_unlock(session);
    }
    return status;
}
