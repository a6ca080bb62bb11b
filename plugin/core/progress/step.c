/* Steps and arms a session, watches its deadlines, and takes it to its end. */
#include "plugin/core/progress/step.h"

#include "plugin/base/error.h"
#include "plugin/core/initiator/drain.h"
#include "plugin/core/initiator/order.h"
#include "plugin/core/initiator/premap.h"
#include "plugin/core/initiator/team_access.h"
#include "plugin/core/progress/channels.h"
#include "plugin/core/progress/dispatch.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/target/access.h"
#include "plugin/core/target/finish.h"
#include "plugin/core/target/revoke.h"
#include "plugin/core/target/stage_target.h"

#define IDLE_AFTER HW_SECOND
#define LINGER_POLL (2 * HW_MS)
#define DRAIN_POLL (200 * HW_US)
#define GPU_EVENT_POLL_INTERVAL (20 * HW_US)

void hw_session_leave(struct hw_session *session, bool drop_unsent)
{
    hw_session_lock(session);
    session->leaving = true;
    if (session->is_initiator) {
        hw_xfers_abort(session, hw_fail(HAUL_ECANCELED, "its peer was removed"));
        hw_team_access_revoke_region(session, REMOTE, HW_ALL_REGIONS, HAUL_ECANCELED);
    }
    if (drop_unsent && session->said_goodbye && session->state == HW_SESSION_OPEN &&
        !hw_notif_any_undelivered(session))
        nt_link_fail(&session->link, hw_fail(HAUL_OK, "it was removed"));
    hw_session_unlock_and_schedule(session);
}

static bool has_transfers(const struct hw_session *session)
{
    return session->is_initiator && hw_initiator_touches_memory(session);
}

/* The goodbye waits for the transfers to end, so that the peer hears of each that was cancelled. */
static bool continue_leaving(struct hw_session *session)
{
    if (has_transfers(session))
        return false;
    if (!session->said_goodbye) {
        /* What is sent from here on may be dropped. */
        session->has_notified = hw_notif_any_undelivered(session);
        hw_channels_report_finishes(session);
        nt_link_send_goodbye(&session->link);
    }
    session->said_goodbye = true;
    if (!nt_link_flushed(&session->link))
        return false;
    nt_link_fail(&session->link, hw_fail(HAUL_OK, "it was removed"));
    return true;
}

static void begin_stopping(struct hw_session *session)
{
    /* A peer that has finished and left may have its last answers waiting in a pipe. */
    for (int i = 0; i < 64 && has_transfers(session) && hw_channels_step(session); i++)
        hw_order_run(session, false);
    hw_session_set_state(session, HW_SESSION_STOPPING);
    if (session->link.status && !session->leaving)
        hw_log(HAUL_LOG_INFO, "peer \"%s\" is lost: %s", session->name, session->link.reason);
    if (session->leaving && session->timed_out && hw_notif_any_undelivered(session)) {
        hw_log(HAUL_LOG_WARN, "notifications to \"%s\" may be lost: %s", session->name,
               session->link.reason);
        session->agent->dropping_peers++;
        session->dropped = true;
    }
    if (session->is_initiator) {
        hw_order_on_link_down(session);
        hw_premap_stop(session);
    } else {
        hw_host_guard_close(session);
    }
    hw_channels_close(session);
    hw_peer_table_report_loss(session);
    /*
     * If the peer left in order, its PEER_LOST event is still to come, and must carry this handle.
     */
    if (session->is_initiator && session->link.status)
        hw_peer_table_unshare_handle(session);
    hw_wake(session->agent);
}

static bool finish_stopping(struct hw_session *session)
{
    if (hw_channels_any(session) || has_transfers(session) ||
        (!session->is_initiator &&
         (!hw_host_guard_is_empty(session) || !STAILQ_EMPTY(&hw_target_of(session)->deferred))))
        return false;
    if (!session->is_initiator)
        hw_revoke_on_lost(session);
    session->stats[HW_ENGINES].retries += session->link.reconnects;
    session->link.reconnects = 0;
    nt_link_close(&session->link);
    hw_session_set_state(session, HW_SESSION_LOST);
    session->was_up = false;
    hw_wake(session->agent);
    return true;
}

static void end(struct hw_session *session)
{
    hw_session_set_state(session, HW_SESSION_ENDED);
    if (!session->removing)
        session->removed = true;
    hw_peer_table_remove(session);
    if (session->removed)
        hw_object_retire(&session->object);
    hw_wake(session->agent);
}

static bool step_link(struct hw_session *session)
{
    struct nt_link *link = &session->link;
    bool readable =
        session->poll_state.readable && atomic_exchange(&session->poll_state.readable, false);
    bool worked = nt_link_poll(link, readable);

    if (!session->was_up && link->state == NT_UP) {
        session->was_up = true;
        if (session->is_initiator)
            hw_initiator_reroute(session);
        hw_peer_table_report_arrival(session);
    }
    for (const struct nt_frame *frame; (frame = nt_link_receive(link));)
        hw_session_dispatch(session, frame);
    return worked;
}

static bool step_state(struct hw_session *session)
{
    bool worked = false;

    if (session->state == HW_SESSION_OPEN && session->leaving)
        worked |= continue_leaving(session);
    if (session->state == HW_SESSION_OPEN && session->link.state == NT_DOWN) {
        begin_stopping(session);
        worked = true;
    }
    if (session->state == HW_SESSION_STOPPING)
        worked |= finish_stopping(session);
    if (session->state == HW_SESSION_LOST && (session->leaving || !session->is_initiator)) {
        end(session);
        worked = true;
    }
    return worked;
}

static inline bool step(struct hw_session *session, bool may_wait)
{
    bool worked = session->state == HW_SESSION_OPEN && step_link(session);

    HW_ASSERT_LOCKED(session);
    if (session->is_initiator)
        worked |= hw_order_run(session, may_wait);
    /* Stop before the pipes are read: what a lost initiator left there is of failed transfers. */
    if (!session->is_initiator && session->link.state == NT_DOWN)
        worked |= step_state(session);
    if (session->superseded)
        hw_channels_fail(session, hw_access_check(session, hw_target_of(session)->epoch));
    if (!session->is_initiator && hw_target_of(session)->has_zcopy)
        hw_stage_pause_overdue(session);
    worked |= hw_channels_step(session);
    if (session->is_initiator) {
        worked |= hw_order_run(session, may_wait);
        if (!LIST_EMPTY(&hw_initiator_of(session)->team_accesses))
            worked |= hw_team_access_progress(session);
        if (!STAILQ_EMPTY(&hw_initiator_of(session)->draining))
            worked |= hw_drain_step(session);
        if (hw_initiator_of(session)->premap.left && may_wait)
            worked |= hw_premap_step(session);
        /* A stream's release wakes nobody, so waiting for one counts as work. */
        worked |=
            !TAILQ_EMPTY(&hw_initiator_of(session)->awaiting_cue) && session->agent->config.spin_ns;
    } else if (!STAILQ_EMPTY(&hw_target_of(session)->deferred)) {
        worked |= hw_target_finish_step(session);
    }
    if (session->link.state != NT_UP || session->leaving)
        worked |= step_state(session);
    session->worked |= worked;
    return worked;
}

bool hw_session_step(struct hw_session *session)
{
    return step(session, true);
}

void hw_session_step_nowait(struct hw_session *session)
{
    /* No pass has asked epoll whether the link's socket has something. */
    session->poll_state.readable = true;
    step(session, false);
}

int64_t hw_session_arm(struct hw_session *session)
{
    uint64_t next_timeout = (uint64_t)nt_link_arm(&session->link);

    HW_ASSERT_LOCKED(session);
    next_timeout = hw_min(next_timeout, (uint64_t)hw_channels_arm(session));
    if (session->state == HW_SESSION_STOPPING || session->said_goodbye)
        next_timeout =
            hw_min(next_timeout, session->idle_ns < IDLE_AFTER ? LINGER_POLL : 50 * LINGER_POLL);
    if (session->poll_state.readable ||
        (session->state == HW_SESSION_OPEN && session->link.state == NT_DOWN))
        return 0;
    if (session->leaving && !session->said_goodbye && !has_transfers(session) &&
        session->state != HW_SESSION_STOPPING)
        return 0;
    if (!session->is_initiator)
        return session->state == HW_SESSION_LOST
                   ? 0
                   : (int64_t)hw_min(next_timeout,
                                     (uint64_t)hw_target_finish_next_timeout(session));
    if (!STAILQ_EMPTY(&hw_initiator_of(session)->draining) || hw_team_access_any_draining(session))
        next_timeout = hw_min(next_timeout, DRAIN_POLL);
    if (!TAILQ_EMPTY(&hw_initiator_of(session)->awaiting_gpu) ||
        !TAILQ_EMPTY(&hw_initiator_of(session)->awaiting_cue))
        next_timeout = hw_min(next_timeout, GPU_EVENT_POLL_INTERVAL);
    return hw_order_has_work(session) ? 0 : (int64_t)next_timeout;
}

static bool waits_for_peer(const struct hw_session *session)
{
    if (session->agent->flags & HAUL_AGENT_PEER_EVENTS || session->leaving)
        return true;
    if (!session->is_initiator)
        return hw_target_of(session)->completed_epoch != hw_target_of(session)->epoch &&
               !nt_link_is_local(&session->link);

    const struct hw_initiator *initiator = hw_initiator_of(session);

    return hw_order_awaits_route(session) || !TAILQ_EMPTY(&initiator->unacked) ||
           !TAILQ_EMPTY(&initiator->unchecked) ||
           initiator->syncs_answered != initiator->syncs_sent ||
           hw_team_access_any_watched(session);
}

bool hw_session_tick(struct hw_session *session, int64_t elapsed_ns)
{
    bool was_idle = session->idle_ns >= IDLE_AFTER;
    int link_state = session->link.state;
    bool waiting = hw_channels_tick(session, elapsed_ns);
    bool again = nt_link_tick(&session->link, elapsed_ns, waiting || waits_for_peer(session));

    HW_ASSERT_LOCKED(session);
    /* A target that looks seldom must find a recent heartbeat; see deadline.h. */
    if (session->is_initiator && (waiting || !TAILQ_EMPTY(&hw_initiator_of(session)->unacked)))
        nt_link_heartbeat(&session->link, hw_now());
    session->idle_ns = session->worked ? 0 : session->idle_ns + elapsed_ns;
    session->worked = false;
    hw_notif_tick(session);
    session->timed_out |= link_state != NT_DOWN && session->link.state == NT_DOWN;
    if (session->link.state != link_state || session->link.backlog)
        hw_session_schedule(session);
    if (!was_idle && session->idle_ns >= IDLE_AFTER)
        nt_link_trim(&session->link);
    return again || hw_channels_need_ticks(session) ||
           (session->idle_ns < IDLE_AFTER && session->state != HW_SESSION_ENDED);
}
