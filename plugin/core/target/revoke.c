/*
 * Revokes a peer's access to a region, a lease or everything, and finds out when that has taken
 * effect.
 */
#include "plugin/core/target/revoke.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/channel.h"
#include "plugin/core/state/stale_rkeys.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/target/access.h"
#include "plugin/core/target/finish.h"
#include "plugin/core/target/stage_target.h"

/* A killed process loses its socket a moment before the driver has stopped its GPU work. */
#define DEATH_GRACE (250 * HW_MS)

/* Fails the staged requests that have lost their access. False while the GPU still runs one. */
static bool drop_staged_requests(struct hw_session *session)
{
    struct hw_channel *channel;
    bool clear = true;

    FOR_EACH_CHANNEL(channel, session)
        for (unsigned i = 0; i < HW_MAX_LANES; i++)
            if (channel->lane_queues[i].stage)
                clear &= hw_stage_drop_revoked(channel->lane_queues[i].stage);
    return clear;
}

void hw_revoke_on_ack(struct hw_session *session, struct hw_reader *in)
{
    struct hw_target *target = hw_target_of(session);
    uint32_t epoch = (uint32_t)hw_get_int(in, 4);

    if (hw_epoch_before(target->epoch, epoch))
        in->bad = true;
    if (!in->bad && hw_epoch_before(target->completed_epoch, epoch))
        target->completed_epoch = epoch;
    if (!in->bad && !hw_epoch_before(epoch, target->suspend_epoch))
        target->suspended_at = 0;
    hw_wake(session->agent);
}

void hw_host_guard_close(struct hw_session *session)
{
    struct nt_host_guard *guard = nt_link_host_guard(&session->link);

    HW_ASSERT_LOCKED(session);
    if (guard)
        guard->epoch = ++hw_target_of(session)->epoch;
}

bool hw_host_guard_is_empty(struct hw_session *session)
{
    const struct nt_host_guard *guard = nt_link_host_guard(&session->link);

    if (!guard || !guard->inside)
        return true;

    int64_t since = session->state == HW_SESSION_OPEN ? 0 : nt_link_hung_up_at(&session->link);

    return since && hw_now() - since > DEATH_GRACE;
}

/* Whether the peer has acknowledged the revocation of `epoch`, or the host guard holds it back. */
static bool is_epoch_complete(struct hw_session *session, uint32_t epoch)
{
    struct hw_target *target = hw_target_of(session);

    if (hw_epoch_before(target->completed_epoch, epoch) && nt_link_is_local(&session->link) &&
        hw_host_guard_is_empty(session))
        target->completed_epoch = target->epoch;
    return !hw_epoch_before(target->completed_epoch, epoch);
}

/*
 * Whether a peer on this host has unmapped the suspended regions, so that their memory can be free.
 * One that is frozen outside the host guard is harmless, and is not awaited for long.
 */
static bool has_unmapped(const struct hw_session *session)
{
    int64_t since = hw_target_of(session)->suspended_at;

    return !since || session->state != HW_SESSION_OPEN ||
           hw_now() - since >= session->agent->config.busy_ns / 2;
}

static bool revoke_region(struct hw_session *session, const struct hw_region *region, bool first)
{
    struct hw_target *target = hw_target_of(session);
    uint64_t id = region->ref.extent.id;
    struct hw_export *export = hw_access_export(session, id);

    if (!hw_region_is_closed(region))
        return true; /* another thread has completed the revocation, and opened it again */

    enum hw_revoke_cause cause = hw_region_cause(region);

    if (export && !export->revoked) {
        hw_access_send_revoke(session, HW_REVOKE_REGION, id, true, cause);
        export->revoked = true;
        export->epoch = target->epoch;
        if (cause == HW_SUSPENDED && nt_link_is_local(&session->link)) {
            target->suspend_epoch = target->epoch;
            target->suspended_at = target->suspended_at ? target->suspended_at : hw_now();
        }
    } else if (first && cause == HW_DEREGISTERED && target->subscribed &&
               hw_region_ref_is_published(&region->ref) &&
               hw_access_in_scope(session, &region->ref.extent)) {
        /* The peer has no key to give up, but must forget the region's name. */
        hw_access_send_revoke(session, HW_REVOKE_REGION, id, false, cause);
    }
    if (cause == HW_DEREGISTERED && hw_index_find(&target->proved, id, 0))
        hw_access_revoke_proof(session, id);
    if (export && nt_link_is_local(&session->link) && !is_epoch_complete(session, export->epoch))
        return false;
    if (export)
        hw_index_remove(&target->exports, &export->node);
    free(export);
    return drop_staged_requests(session) && (cause != HW_SUSPENDED || has_unmapped(session));
}

static void revoke_access(struct hw_session *session)
{
    struct hw_target *target = hw_target_of(session);

    target->access_revoked = true;
    if (session->state == HW_SESSION_LOST)
        return; /* the session is being accepted, and the peer has had no access yet */
    hw_access_send_revoke(session, HW_REVOKE_REGION, HW_ALL_REGIONS, true, HW_DEREGISTERED);
    target->revoked_epoch = target->epoch;
    if (!nt_link_is_local(&session->link) && hw_index_count(&target->exports)) {
        hw_set_error("the target has revoked this agent's access");
        hw_channels_fail(session, HAUL_EREVOKED);
    }
}

void hw_revoke_on_accept(struct hw_session *session)
{
    if (hw_target_of(session)->access_revoked && !hw_target_of(session)->revoked_epoch)
        revoke_access(session);
}

/* True if the peer said goodbye, is known to be dead, or has acknowledged its revocation. */
static bool peer_has_stopped(const struct hw_session *session)
{
    const struct hw_target *target = hw_target_of(session);
    int status = session->link.status;

    if (!session->timed_out && (status == HAUL_OK || status == HAUL_ELOST))
        return true;
    return target->access_revoked &&
           !hw_epoch_before(target->completed_epoch, target->revoked_epoch);
}

void hw_revoke_on_lost(struct hw_session *session)
{
    struct hw_target *target = hw_target_of(session);

    /* On one host the host guard stays closed. */
    target->has_stale_rkeys = target->keys_outlive_conn && !nt_link_is_local(&session->link) &&
                              !peer_has_stopped(session);
    if (target->has_stale_rkeys)
        hw_stale_rkeys_add(session->agent, session->peer_id, &target->exports);
}

static bool revoke_peer(struct hw_session *session)
{
    struct hw_target *target = hw_target_of(session);

    if (session->state == HW_SESSION_ENDED)
        return true;
    if (!target->access_revoked)
        revoke_access(session);
    if (!drop_staged_requests(session) || target->signalling)
        return false;
    if (nt_link_is_local(&session->link))
        return is_epoch_complete(session, target->revoked_epoch);
    if (!hw_index_count(&target->exports) ||
        !hw_epoch_before(target->completed_epoch, target->revoked_epoch))
        return true;
    return !target->keys_outlive_conn && hw_channels_are_closed(session);
}

static bool revoke_blobs(struct hw_session *session)
{
    if (hw_target_of(session)->generation == session->agent->secrets.generation)
        return true;
    /* One that is being accepted is disconnected at the next try. */
    if (!revoke_peer(session) || session->state == HW_SESSION_LOST)
        return false;
    if (nt_link_is_alive(&session->link)) {
        hw_access_send_revoke(session, HW_REVOKE_BLOBS, HW_ALL_REGIONS, false, HW_DEREGISTERED);
        session->leaving = true;
        nt_link_fail(&session->link, hw_fail(HAUL_OK, "its blobs were revoked"));
        hw_session_schedule(session);
    }
    return true;
}

/*
 * A NIC cannot tell one lease from another, and closing the connection would fail the peer's other
 * transfers. So between hosts a grant lasts until the peer acknowledges, or is lost.
 */
static bool revoke_lease(struct hw_holder *holder, uint64_t lease)
{
    struct hw_session *session = holder->session;
    struct hw_target *target = hw_target_of(session);

    if (session->state == HW_SESSION_ENDED)
        return !holder->granted || !target->has_stale_rkeys ||
               !hw_stale_rkeys_of_peer(session->agent, session->peer_id);
    if (holder->granted && !holder->revoke_sent) {
        hw_access_send_revoke(session, HW_REVOKE_LEASE, lease, true, HW_DEREGISTERED);
        holder->revoke_sent = true;
        holder->epoch = target->epoch;
    }
    if (!drop_staged_requests(session) || holder->signals ||
        (holder->granted && !is_epoch_complete(session, holder->epoch)))
        return false;
    /* A signal that came by a lane names no lease, and its sender has not waited for the GPU. */
    if (holder->granted && target->relayed)
        return false;
    /* A write that the NIC has taken must not reach the GPU later. */
    if (holder->granted && session->state == HW_SESSION_OPEN && hw_target_flush(session))
        hw_log(HAUL_LOG_WARN, "at the end of a lease: %s", hw_error());
    return true;
}

bool hw_target_revoke(struct hw_session *session, const struct hw_revocation *revocation,
                      struct hw_holder *holder)
{
    HW_ASSERT_LOCKED(session);
    switch (revocation->scope) {
    case HW_REVOCATION_REGION:
        return revoke_region(session, revocation->region, revocation->is_first_try);
    case HW_REVOCATION_PEER:
        return revoke_peer(session);
    case HW_REVOCATION_BLOBS:
        return revoke_blobs(session);
    default:
        holder->is_clear = holder->is_clear || revoke_lease(holder, revocation->lease->node.id);
        return holder->is_clear;
    }
}
