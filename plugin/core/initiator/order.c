/* The order of a session's transfers: activation, fences, phases and aborts. */
#include "plugin/core/initiator/order.h"

#include "plugin/base/error.h"
#include "plugin/core/initiator/drain.h"
#include "plugin/core/initiator/finish.h"
#include "plugin/core/initiator/grants.h"
#include "plugin/core/initiator/lane_queue.h"
#include "plugin/core/initiator/layers.h"
#include "plugin/core/initiator/remap_check.h"
#include "plugin/core/initiator/route.h"
#include "plugin/core/initiator/team_access.h"
#include "plugin/core/initiator/uses.h"
#include "plugin/core/state/region.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

/*
 * One of the transfer's local regions that is closed, or NULL. A NIC may still reach the old memory
 * of a movable one, so that is looked at too.
 */
static const struct hw_extent *revoked_local(const struct hw_xfer *xfer)
{
    for (unsigned i = 0; i < xfer->part_count; i++) {
        const struct hw_plan *plan = &xfer->parts[i].plan;

        for (uint32_t k = 0; k < plan->local_count; k++) {
            struct hw_region *region = hw_region_of(plan->local[k]);

            if (hw_region_is_closed(region) ||
                (region->movable && hw_region_is_registered(region) &&
                 hw_region_verify(region, false)))
                return plan->local[k];
        }
    }
    return NULL;
}

static int deregistered(const struct hw_extent *region)
{
    enum hw_revoke_cause cause = hw_region_cause(hw_region_of(region));

    return hw_fail(HAUL_EREVOKED, "the local region at %p is %s", hw_pointer(region->address),
                   cause == HW_REMAPPED ? "unmapped, or has new memory" : hw_cause_text(cause));
}

static int check_activation(struct hw_xfer *xfer)
{
    struct hw_session *session = xfer->session;
    uint64_t closings = session->agent->closings;
    const struct hw_extent *gone =
        closings == xfer->closings && !session->agent->remaps.count ? NULL : revoked_local(xfer);

    if (gone)
        return deregistered(gone);
    xfer->closings = closings;
    if (session->leaving)
        return hw_fail(HAUL_ECANCELED, "its peer was removed");

    int status = hw_session_check_open(session);

    if (!status && xfer->fenced &&
        (hw_initiator_of(session)->unseen_failures || hw_initiator_of(session)->detached_failures))
        status = hw_fail(HAUL_EFENCE, "a transfer ahead of this fenced one has failed");
    return status ? status : hw_drain_check(xfer);
}

/* Points the signal's part at this post's region. The route stays if the region is the same. */
static void aim_signal(struct hw_xfer *xfer)
{
    const struct hw_extent *old = xfer->signal_extent;

    xfer->signal_extent = &xfer->post.signal_region->extent;
    xfer->post.signal_region = NULL;
    xfer->signal_part.plan.remote_count = 1;
    if (old != xfer->signal_extent) {
        hw_part_drop_route(&xfer->signal_part);
        hw_uses_remove(xfer);
    }
    if (old)
        hw_region_ref_put(hw_region_ref_of(old));
}

static void activate(struct hw_xfer *xfer)
{
    struct hw_initiator *initiator = hw_initiator_of(xfer->session);

    xfer->signalled = xfer->notified = xfer->restart = false;
    xfer->error = HAUL_OK;
    xfer->check = 0;
    xfer->finish_flags = xfer->post.flags & HW_POST_FINISH;
    xfer->layer_range_end = 0;
    xfer->phase = HW_PHASE_GPU_EVENT;
    xfer->fenced = xfer->post.flags & HAUL_POST_FENCE;
    xfer->sequence = ++initiator->last_sequence;
    if (xfer->fenced)
        TAILQ_INSERT_TAIL(&initiator->fenced, xfer, fenced_entry);
    if (xfer->post.priority == HW_URGENT)
        initiator->urgent_at = xfer->post.time;
    if (xfer->post.signal_region)
        aim_signal(xfer);
    hw_uses_add(xfer);
    TAILQ_INSERT_TAIL(&initiator->active, xfer, active_entry);
    hw_xfer_schedule(xfer);

    /* A repost takes the place of its own unseen failure, but a fenced one must not pass it. */
    int status = check_activation(xfer);

    initiator->unseen_failures -= xfer->unseen;
    xfer->unseen = false;
    if (status)
        hw_xfer_abort(xfer, status);
}

static void activate_posted(struct hw_initiator *initiator)
{
    struct hw_xfer *oldest = NULL;
    struct hw_xfer *next;

    if (!atomic_load_explicit(&initiator->posted, memory_order_relaxed))
        return;
    for (struct hw_xfer *xfer = atomic_exchange(&initiator->posted, NULL); xfer; xfer = next) {
        next = xfer->next_posted;
        xfer->next_posted = oldest;
        oldest = xfer;
    }
    for (; oldest; oldest = oldest->next_posted)
        activate(oldest);
}

/* Takes a transfer through the phases before its data. False if it must wait, or was aborted. */
static bool get_ready(struct hw_xfer *xfer, bool may_wait)
{
    struct hw_initiator *initiator = hw_initiator_of(xfer->session);
    struct hw_xfer_queue *queue = &initiator->awaiting_gpu;
    int status = xfer->phase == HW_PHASE_GPU_EVENT && xfer->post.gpu_event
                     ? hw_gpu_event_poll(xfer->post.gpu_event)
                     : HAUL_OK;

    if (!status && xfer->fenced && TAILQ_FIRST(&initiator->active) != xfer) {
        xfer->phase = HW_PHASE_FENCE;
        return false;
    }
    if (!status) {
        hw_xfer_unfence(xfer);
        xfer->phase = HW_PHASE_ROUTE;
        queue = &initiator->unrouted;
        status = hw_route(xfer, may_wait);
    }
    if (!status)
        status = hw_grant_get(xfer);
    if (!status && xfer->post.round) {
        xfer->phase = HW_PHASE_CUE;
        queue = &initiator->awaiting_cue;
        status = hw_layers_take(xfer);
    }
    if (!status)
        status = hw_remap_check_send(xfer);
    /* One that waits for a key is in that key's queue already. */
    if (status == HAUL_PENDING && !xfer->queue)
        hw_xfer_move(xfer, queue);
    else if (status < 0)
        hw_xfer_abort(xfer, status);
    return !status;
}

/*
 * Whether a lane carries the signal. It must not where the target has to flush the data to its GPU
 * first, since the signal would overtake that.
 */
static bool signal_goes_by_lane(const struct hw_xfer *xfer)
{
    if (!(xfer->finish_flags & HW_POST_SIGNAL) || xfer->signalled || !xfer->signal_part.lane_queue)
        return false;
    for (unsigned i = 0; i < xfer->part_count; i++)
        if (xfer->write && xfer->parts[i].needs_flush)
            return false;
    return true;
}

static void advance(struct hw_xfer *xfer, bool may_wait)
{
    if (xfer->inflight_count || xfer->unsent)
        return;
    if (xfer->error && ((!xfer->signalled && !xfer->notified) || hw_layers_remain(xfer))) {
        hw_xfer_complete(xfer);
        return;
    }
    if (xfer->restart) {
        xfer->restart = false;
        xfer->phase = HW_PHASE_ROUTE;
    }
    if (xfer->phase < HW_PHASE_DATA) {
        if (!get_ready(xfer, may_wait))
            return;
        xfer->phase = HW_PHASE_DATA;
        for (unsigned i = 0; i < xfer->part_count && !(xfer->flags & HW_XFER_PROBE); i++)
            hw_lane_queue_add(&xfer->parts[i]);
        if (xfer->unsent)
            return;
    }
    if (hw_remap_check_is_pending(xfer)) {
        hw_xfer_move(xfer, &hw_initiator_of(xfer->session)->unchecked);
    } else if (signal_goes_by_lane(xfer)) {
        xfer->phase = HW_PHASE_SIGNAL;
        hw_lane_queue_add(&xfer->signal_part);
    } else {
        hw_finish_placed(xfer);
    }
}

static void wake_waiting(struct hw_initiator *initiator)
{
    struct hw_xfer *xfer;
    struct hw_xfer *next;

    while (initiator->reroute && (xfer = TAILQ_FIRST(&initiator->unrouted)))
        hw_xfer_schedule(xfer);
    initiator->reroute = false;
    for (xfer = TAILQ_FIRST(&initiator->awaiting_gpu); xfer; xfer = next) {
        next = TAILQ_NEXT(xfer, queue_entry);
        if (hw_gpu_event_poll(xfer->post.gpu_event) != HAUL_PENDING)
            hw_xfer_schedule(xfer);
    }
    for (xfer = TAILQ_FIRST(&initiator->awaiting_cue); xfer; xfer = next) {
        next = TAILQ_NEXT(xfer, queue_entry);
        if (hw_layers_are_due(xfer))
            hw_xfer_schedule(xfer);
    }
}

bool hw_order_run(struct hw_session *session, bool may_wait)
{
    struct hw_initiator *initiator = hw_initiator_of(session);
    struct hw_xfer *xfer;
    bool worked = false;

    HW_ASSERT_LOCKED(session);
    activate_posted(initiator);
    if (may_wait)
        wake_waiting(initiator);
    while (!TAILQ_EMPTY(&initiator->runnable)) {
        while ((xfer = TAILQ_FIRST(&initiator->runnable))) {
            hw_xfer_move(xfer, NULL);
            advance(xfer, may_wait);
        }
        for (int i = 0; i < HW_ENGINES; i++)
            if (session->channels[i])
                hw_lane_queues_progress(session->channels[i]);
        worked = true;
    }
    return worked;
}

bool hw_order_has_work(const struct hw_session *session)
{
    const struct hw_initiator *initiator = hw_initiator_of(session);

    return initiator->posted || !TAILQ_EMPTY(&initiator->runnable) ||
           (initiator->reroute && !TAILQ_EMPTY(&initiator->unrouted));
}

bool hw_order_awaits_route(const struct hw_session *session)
{
    const struct hw_xfer *xfer;

    TAILQ_FOREACH(xfer, &hw_initiator_of(session)->active, active_entry)
        if (xfer->phase == HW_PHASE_ROUTE)
            return true;
    return false;
}

static void answer(struct hw_xfer *xfer, int status)
{
    xfer->phase = HW_PHASE_SIGNAL;
    if (!hw_layers_remain(xfer))
        xfer->error = HAUL_OK;
    xfer->signalled = xfer->notified = !status;
    if (status)
        hw_xfer_abort(xfer, status);
    hw_xfer_schedule(xfer);
}

void hw_order_on_link_down(struct hw_session *session)
{
    int status = session->leaving ? hw_fail(HAUL_ECANCELED, "its peer was removed")
                                  : hw_session_check_open(session);
    struct hw_xfer *xfer;

    HW_ASSERT_LOCKED(session);
    while ((xfer = TAILQ_FIRST(&hw_initiator_of(session)->unacked)))
        answer(xfer, status);
    hw_xfers_abort(session, status);
    hw_team_access_revoke_region(session, REMOTE, HW_ALL_REGIONS, status);
}

void hw_order_on_ack(struct hw_session *session, struct hw_reader *in)
{
    char reason[HW_REASON_SIZE];
    int status = hw_get_outcome(in, reason);
    struct hw_xfer *xfer = TAILQ_FIRST(&hw_initiator_of(session)->unacked);

    in->bad |= !xfer;
    if (xfer && !in->bad)
        answer(xfer, status ? hw_fail(status, "peer \"%s\": %s", session->name, reason) : HAUL_OK);
}

/*
 * Aborts the part's transfer if it may still touch its local memory, and then sets `*used`. One
 * that awaits only the target's last acknowledgement no longer does.
 */
static void abort_if_touching(struct hw_part *part, void *used)
{
    if (part->xfer->phase == HW_PHASE_IDLE ||
        (part->xfer->phase == HW_PHASE_ACK && !hw_layers_remain(part->xfer)))
        return;
    hw_xfer_abort(part->xfer, HAUL_EREVOKED);
    *(bool *)used = true;
}

static void drop_route(struct hw_part *part, void *unused)
{
    hw_part_drop_route(part);
}

bool hw_order_revoke_local(struct hw_session *session, const struct hw_extent *region)
{
    bool used = false;

    HW_ASSERT_LOCKED(session);
    if (!hw_region_is_closed(hw_region_of(region)))
        return true; /* another thread has completed the revocation, and opened it again */
    if (!TAILQ_EMPTY(&hw_initiator_of(session)->active)) {
        deregistered(region); /* for the message */
        hw_uses_of_local(session, region->id, abort_if_touching, &used);
    }
    if (!LIST_EMPTY(&hw_initiator_of(session)->team_accesses))
        used |= hw_team_access_revoke_region(session, LOCAL, region->id, deregistered(region));
    /*
     * Routes hold what the engines gave for the region, which will be different after a suspension.
     */
    if (used)
        hw_session_schedule(session);
    else if (!hw_region_is_deregistered(hw_region_of(region)))
        hw_uses_of_local(session, region->id, drop_route, NULL);
    return !used;
}
