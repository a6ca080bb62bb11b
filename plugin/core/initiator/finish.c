/* Sends a transfer's signal and notification, and ends the transfer. */
#include "plugin/core/initiator/finish.h"

#include "plugin/base/error.h"
#include "plugin/core/initiator/grants.h"
#include "plugin/core/initiator/layers.h"
#include "plugin/core/initiator/uses.h"
#include "plugin/core/state/deadline.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/nvtx.h"

bool hw_finish_put(const struct hw_xfer *xfer, struct hw_writer *out)
{
    const struct hw_post *post = &xfer->post;
    bool signal = xfer->finish_flags & HW_POST_SIGNAL && !xfer->signalled;
    unsigned flags = xfer->finish_flags & HAUL_POST_NOTIFY ? HW_FINISH_NOTIFY : 0;

    if (signal)
        flags |= HW_FINISH_ACK | (post->signal.add ? HW_FINISH_ADD : HW_FINISH_SET);
    for (unsigned i = 0; i < xfer->part_count; i++)
        if (xfer->write && xfer->parts[i].needs_flush)
            flags |= HW_FINISH_ACK | HW_FINISH_FLUSH;
    /* The lease was checked with the data, if there is any. A signal is one more write. */
    if (post->lease && (signal || (!xfer->bytes && !xfer->signalled)))
        flags |= HW_FINISH_ACK | HW_FINISH_LEASE;
    hw_put_int(out, flags, 1);
    if (flags & HW_FINISH_LEASE)
        hw_put_int(out, post->lease, 8);
    if (signal) {
        hw_put_int(out, hw_initiator_of(xfer->session)->epoch, 4);
        hw_put_int(out, xfer->signal_extent->id, 8);
        hw_put_int(out, post->signal.address, 8);
        hw_put_int(out, post->signal.value, 8);
    }
    return flags;
}

static struct hw_msg message_of(const struct hw_xfer *xfer)
{
    return (struct hw_msg){xfer->post.message, xfer->post.message_length};
}

void hw_finish_placed(struct hw_xfer *xfer)
{
    struct hw_session *session = xfer->session;
    uint8_t head[HW_FINISH_HEAD] = {0};
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    xfer->error = HAUL_OK; /* an abort that came after the signal came too late */
    if (!xfer->notified && hw_finish_put(xfer, &out)) {
        struct hw_msg message = message_of(xfer);

        if (head[0] & HW_FINISH_ACK)
            hw_deadline_renew(session, hw_now());
        if (hw_session_send(session, HW_FRAME_FINISH, &out,
                            xfer->finish_flags & HAUL_POST_NOTIFY ? &message : NULL)) {
            hw_xfer_abort(xfer, hw_session_check_open(session));
        } else if (head[0] & HW_FINISH_ACK) {
            xfer->phase = HW_PHASE_ACK;
            hw_xfer_move(xfer, &hw_initiator_of(session)->unacked);
            return;
        } else {
            hw_notif_mark_sent(session);
        }
    }
    if (!xfer->error && hw_layers_remain(xfer))
        hw_layers_placed(xfer);
    else
        hw_xfer_complete(xfer);
}

/* A target may want to know that a transfer with a notification has failed. */
static void tell_target(const struct hw_xfer *xfer)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));
    struct hw_msg message = message_of(xfer);

    hw_put_outcome(&out, xfer->error, hw_xfer_reason(xfer));
    hw_session_send(xfer->session, HW_FRAME_FAILED, &out, &message);
}

static void fail_fenced_after(const struct hw_xfer *xfer)
{
    struct hw_xfer_queue *fenced = &hw_initiator_of(xfer->session)->fenced;
    struct hw_xfer *first = NULL;
    struct hw_xfer *next;

    for (struct hw_xfer *later = TAILQ_LAST(fenced, hw_xfer_queue);
         later && later->sequence > xfer->sequence;
         later = TAILQ_PREV(later, hw_xfer_queue, fenced_entry))
        first = later;
    for (; first; first = next) {
        next = TAILQ_NEXT(first, fenced_entry);
        hw_xfer_abort(first, hw_fail(HAUL_EFENCE, "a transfer ahead of this fenced one failed: %s",
                                     hw_xfer_reason(xfer)));
    }
}

static void count(const struct hw_xfer *xfer)
{
    struct hw_xfer_stats *by_engine = xfer->session->stats;
    bool routed = xfer->part_count && xfer->parts[0].lane_name;
    struct hw_xfer_stats *stats = &by_engine[routed ? xfer->parts[0].engine : HW_ENGINES];

    if (xfer->error) {
        stats->errors++;
        return;
    }

    stats->transfers++;
    stats->latency_ns += xfer->duration_ns;
    hw_latencies_note(&hw_initiator_of(xfer->session)->latencies, xfer->post.priority,
                      xfer->duration_ns);
    for (unsigned i = 0; i < xfer->part_count; i++)
        by_engine[xfer->parts[i].engine].bytes += xfer->parts[i].plan.bytes;
}

static void leave_order(struct hw_xfer *xfer)
{
    struct hw_initiator *initiator = hw_initiator_of(xfer->session);

    if (xfer->error) {
        fail_fenced_after(xfer);
        xfer->unseen = true;
        initiator->unseen_failures++;
    }
    hw_xfer_move(xfer, NULL);
    TAILQ_REMOVE(&initiator->active, xfer, active_entry);
    xfer->phase = HW_PHASE_IDLE;

    struct hw_xfer *first = TAILQ_FIRST(&initiator->active);

    if (first && first->phase == HW_PHASE_FENCE)
        hw_xfer_schedule(first);
}

void hw_finish_detached(struct hw_xfer *xfer)
{
    struct hw_initiator *initiator = hw_initiator_of(xfer->session);
    int status = xfer->status;

    HW_ASSERT_LOCKED(xfer->session);
    if (status == HAUL_PENDING || status == HW_XFER_RELEASED ||
        !atomic_compare_exchange_strong(&xfer->status, &status, HW_XFER_RELEASED))
        return;
    if (xfer->unseen) {
        if (!initiator->detached_failures++ && !xfer->has_event)
            hw_log(HAUL_LOG_WARN, "a transfer with \"%s\" that nobody awaited has failed: %s",
                   xfer->session->name, hw_xfer_reason(xfer));
        initiator->last_detached = hw_max(initiator->last_detached, xfer->sequence);
        xfer->awaits_report = initiator->fence_reports + 1;
        initiator->unseen_failures--;
        xfer->unseen = false;
    }
    hw_xfer_drop_routes(xfer);
    hw_uses_remove(xfer);
}

void hw_xfer_complete(struct hw_xfer *xfer)
{
    struct hw_agent *agent = xfer->session->agent;
    struct hw_event *event = xfer->post.event;
    struct hw_round *round = xfer->post.round;

    HW_ASSERT_LOCKED(xfer->session);
    if (xfer->error && xfer->post.flags & HAUL_POST_NOTIFY)
        tell_target(xfer);
    xfer->duration_ns = (uint64_t)(hw_now() - xfer->post.time);
    if (!(xfer->flags & HW_XFER_PROBE))
        count(xfer);
    if (xfer->post.range)
        hw_nvtx_range_end(xfer->post.range);
    leave_order(xfer);
    hw_grant_leave(xfer);
    if (xfer->post.gpu_event)
        hw_gpu_event_free(xfer->post.gpu_event);
    xfer->post.gpu_event = NULL;
    xfer->post.event = NULL;
    xfer->post.round = NULL;
    xfer->runs++;
    xfer->has_event = event;
    if (event && xfer->error) {
        hw_object_hold(&xfer->object);
        event->failed = &xfer->object;
    }
    if (event) {
        event->run = xfer->runs;
        event->public.xfer = xfer->object.handle;
        event->public.user_data = xfer->post.user_data;
        hw_event_set_status(event, xfer->error, hw_xfer_reason(xfer));
    }

    /* From this store on, another thread may post it again. */
    xfer->status = xfer->error;
    if (round)
        hw_round_end(round, xfer->error, hw_xfer_reason(xfer));
    hw_callbacks_run(xfer->callbacks, xfer->error, xfer->error ? hw_xfer_reason(xfer) : "");
    xfer->callbacks = NULL;
    if (xfer->detached)
        hw_finish_detached(xfer);
    if (event)
        hw_events_push(agent, event);
    else
        hw_wake(agent);
    hw_object_put(&xfer->object);
}
