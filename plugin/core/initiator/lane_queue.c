/*
 * Cuts parts into batches, and hands them to the lanes.
 *
 * The highest priority that waits gets the next batch. A lower one that has been passed over for
 * long enough gets one too, so none starves. Transfers of one priority take turns.
 *
 * A batch that a lane already has cannot be overtaken. So background work is paced: the lane gets
 * only enough of it to stay busy. Normal work is paced too while the peer gets urgent posts.
 */
#include "plugin/core/initiator/lane_queue.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/host_guard.h"
#include "plugin/core/channel/stage.h"
#include "plugin/core/initiator/layers.h"
#include "plugin/core/initiator/remap_check.h"
#include "plugin/core/initiator/stage_initiator.h"
#include "plugin/core/initiator/stage_pick.h"
#include "plugin/engine/cut.h"

/* A paced batch takes about this long, and a direct lane has two of them. */
#define PACED_BATCH_NS (300 * HW_US)
#define PACED_INFLIGHT_NS (PACED_BATCH_NS * 3 / 2)
/* A priority gets a batch once higher ones have had this much of the lane. */
#define STARVATION_NS (16 * PACED_BATCH_NS)
/* What a batch counts for at least, since small ones take longer than their bytes say. */
#define MIN_WORK_NS (5 * HW_US)
/* Normal work is paced for this long after an urgent post. */
#define PACE_AFTER_URGENT_NS HW_SECOND

struct next_batch {
    struct hw_part *part;
    struct hw_stage *stage; /* the one that takes the batch, if the lane is a pipe */
    uint64_t max_bytes;     /* of the batch */
    uint64_t max_segments;
};

static bool is_paced(struct hw_initiator *initiator, enum hw_priority priority)
{
    if (priority != HW_NORMAL)
        return priority == HW_BACKGROUND;
    if (initiator->urgent_at && hw_now() - initiator->urgent_at > PACE_AFTER_URGENT_NS)
        initiator->urgent_at = 0;
    return initiator->urgent_at;
}

static double work_ns(const struct hw_lane *lane, uint64_t bytes, uint64_t segments)
{
    return lane->byte_ns * (double)bytes + lane->segment_ns * (double)segments;
}

/* Lowers the batch's limit on bytes to what the lane moves of this plan in PACED_BATCH_NS. */
static void shorten(struct next_batch *next, const struct hw_lane *lane)
{
    const struct hw_plan *plan = &next->part->plan;
    double batches = work_ns(lane, plan->bytes, plan->segments) / PACED_BATCH_NS;

    if (batches > 1) {
        uint64_t bytes = (uint64_t)((double)plan->bytes / batches);

        next->max_bytes = hw_min(next->max_bytes, hw_round_up(bytes + 1, 64 * HW_KIB));
    }
}

/* Fills in `next` if the lane has room for that priority. With `overdue`, any room will do. */
static bool offer(struct hw_lane_queue *lane_queue, enum hw_priority priority, bool overdue,
                  struct next_batch *next)
{
    const struct hw_lane *lane = lane_queue->lane;
    struct hw_part *part = TAILQ_FIRST(&lane_queue->queues[priority]);

    if (!part)
        return false;

    bool paced = is_paced(hw_initiator_of(lane_queue->channel->session), priority);
    enum hw_room room = overdue || priority == HW_URGENT ? HW_ROOM_SPARE
                        : paced                          ? HW_ROOM_PACED
                                                         : HW_ROOM_USUAL;

    *next = (struct next_batch){part, NULL, lane->max_batch_bytes, lane->max_batch_segments};
    if (lane_queue->stage) {
        next->stage = hw_stage_pick(lane_queue->stage, part, room);
        if (next->stage)
            hw_stage_limits(next->stage, &part->plan, &next->max_bytes, &next->max_segments);
        return next->stage;
    }
    if (paced)
        shorten(next, lane);
    return lane_queue->inflight_count < lane->depth &&
           (room != HW_ROOM_PACED || lane_queue->inflight_ns < PACED_INFLIGHT_NS);
}

/* Chooses the next batch. Returns false if nothing waits, or the lane has enough. */
static bool choose_next(struct hw_lane_queue *lane_queue, struct next_batch *next)
{
    for (int priority = HW_BACKGROUND; priority > HW_URGENT; priority--)
        if (lane_queue->passed_ns[priority] >= STARVATION_NS &&
            offer(lane_queue, priority, true, next))
            return true;
    for (int priority = HW_URGENT; priority < HW_PRIORITIES; priority++)
        if (!TAILQ_EMPTY(&lane_queue->queues[priority]))
            return offer(lane_queue, priority, false, next);
    return false;
}

/* Charges a batch to its priority, before the lane gets it. */
static void account(struct hw_inflight *inflight)
{
    struct hw_lane_queue *lane_queue = inflight->lane_queue;
    enum hw_priority priority = inflight->part->xfer->post.priority;

    inflight->work_ns =
        hw_max((uint64_t)work_ns(lane_queue->lane, inflight->bytes, inflight->batch.segments),
               MIN_WORK_NS);
    lane_queue->inflight_ns += inflight->work_ns;
    lane_queue->passed_ns[priority] = 0;
    for (unsigned lower = priority + 1; lower < HW_PRIORITIES; lower++)
        lane_queue->passed_ns[lower] = TAILQ_EMPTY(&lane_queue->queues[lower])
                                           ? 0
                                           : lane_queue->passed_ns[lower] + inflight->work_ns;
}

void hw_lane_queue_add(struct hw_part *part)
{
    part->cursor = part->xfer->post.round ? hw_layers_cursor(part) : hw_cursor_start(&part->plan);
    part->queued = true;
    part->xfer->unsent++;
    part->lane_queue->queued++;
    TAILQ_INSERT_TAIL(&part->lane_queue->queues[part->xfer->post.priority], part, queue_entry);
}

static void cut_batch(struct hw_part *part, uint64_t max_bytes, uint64_t max_segments,
                      struct hw_batch *batch)
{
    const struct hw_plan *plan = &part->plan;

    if (part->cursor.left == plan->bytes && plan->bytes <= max_bytes &&
        plan->segments <= max_segments) {
        batch->cursor = part->cursor;
        batch->segments = plan->segments;
        part->cursor.left = 0;
    } else {
        batch->cursor = hw_cursor_cut(&part->cursor, max_bytes, max_segments, &batch->segments);
    }
}

/*
 * A notification in a pipe must not overtake earlier ones on the link. So the peer must have read
 * the link, or the request must tell it how far to read first, as on a pipe that restarts.
 */
static bool can_piggyback_finish(const struct hw_inflight *inflight, const struct hw_stage *stage)
{
    const struct hw_xfer *xfer = inflight->part->xfer;
    struct nt_link *link = &xfer->session->link;
    unsigned flags = inflight->lane_queue->lane->flags;

    if (!(flags & (HW_LANE_LOSSLESS | HW_LANE_RESTARTS)) || stage != inflight->lane_queue->stage ||
        xfer->post.message_length > HW_STAGE_MAX_FINISH - HW_FINISH_HEAD - sizeof(uint64_t))
        return false;
    return (flags & HW_LANE_RESTARTS && !nt_link_is_local(link)) || nt_link_caught_up(link);
}

/* When one batch is all of a write's data, the signal and the notification can go with it. */
static void piggyback_finish(struct hw_inflight *inflight, const struct hw_stage *stage)
{
    struct hw_part *part = inflight->part;
    struct hw_xfer *xfer = part->xfer;
    struct hw_part *signal = &xfer->signal_part;
    bool signals = xfer->finish_flags & HW_POST_SIGNAL;

    if (part != signal && (xfer->part_count > 1 || inflight->bytes < xfer->bytes || !xfer->write))
        return;
    if (hw_remap_check_is_pending(xfer))
        return;
    if (signals && signal->lane_queue == part->lane_queue && !part->needs_flush) {
        xfer->post.signal.key = signal->keys[0];
        inflight->batch.signal = &xfer->post.signal;
        if (part->lane_queue->lane->flags & HW_LANE_RELAYS_SIGNALS)
            nt_link_heartbeat(&xfer->session->link, hw_now());
        return;
    }
    inflight->carries_finish = (signals || xfer->finish_flags & HAUL_POST_NOTIFY) &&
                               !(signals && signal->lane_queue) &&
                               can_piggyback_finish(inflight, stage);
}

static struct hw_inflight *new_inflight(struct hw_channel *channel)
{
    struct hw_inflight *inflight = TAILQ_FIRST(&channel->spare_inflights);

    if (!inflight)
        return malloc(sizeof(*inflight));
    TAILQ_REMOVE(&channel->spare_inflights, inflight, entry);
    return inflight;
}

static void post_batch(struct hw_inflight *inflight, const struct next_batch *next,
                       struct nt_host_guard *guard)
{
    struct hw_part *part = next->part;
    struct hw_stage *stage = next->stage;
    struct hw_lane_queue *lane_queue = part->lane_queue;
    struct hw_lane *lane = lane_queue->lane;
    struct hw_xfer *xfer = part->xfer;

    *inflight = (struct hw_inflight){.batch = {.mems = part->mems,
                                               .keys = part->keys,
                                               .cache = &part->cache,
                                               .sm_budget = xfer->sm_budget,
                                               .write = xfer->write,
                                               .urgent = xfer->post.priority == HW_URGENT,
                                               .announced = xfer->finish_flags},
                                     .part = part,
                                     .lane_queue = lane_queue,
                                     .guard = guard};
    cut_batch(part, next->max_bytes, next->max_segments, &inflight->batch);
    inflight->bytes = inflight->batch.cursor.left;
    piggyback_finish(inflight, stage);
    account(inflight);

    /* Transfers take turns, so that a small one does not wait for all of a large one. */
    if (part->cursor.left) {
        TAILQ_REMOVE(&lane_queue->queues[xfer->post.priority], part, queue_entry);
        TAILQ_INSERT_TAIL(&lane_queue->queues[xfer->post.priority], part, queue_entry);
    } else {
        hw_part_dequeue(part);
    }
    TAILQ_INSERT_TAIL(&lane_queue->channel->inflights, inflight, entry);
    lane_queue->inflight_count++;
    xfer->inflight_count++;
    if (stage)
        hw_stage_post(stage, inflight);
    else
        lane->direct->post(lane, &inflight->batch);
}

static bool feed_lane(struct hw_lane_queue *lane_queue)
{
    struct hw_channel *channel = lane_queue->channel;
    struct hw_session *session = channel->session;
    struct nt_host_guard *guard = lane_queue->stage ? NULL : nt_link_host_guard(&session->link);
    struct next_batch next;
    bool worked = false;

    while (channel->state == HW_CHANNEL_READY && choose_next(lane_queue, &next)) {
        /* If the guard turns us back, a revocation is on its way here. Feeding goes on after it. */
        if (guard && !hw_host_guard_enter(guard, hw_initiator_of(session)->epoch))
            break;

        struct hw_inflight *inflight = new_inflight(channel);

        if (inflight) {
            post_batch(inflight, &next, guard);
        } else {
            if (guard)
                hw_host_guard_leave(guard);
            hw_xfer_abort(next.part->xfer, hw_no_memory("a batch"));
        }
        worked = true;
    }
    return worked;
}

bool hw_lane_queues_progress(struct hw_channel *channel)
{
    bool worked = false;

    HW_ASSERT_LOCKED(channel->session);
    if (TAILQ_EMPTY(&hw_initiator_of(channel->session)->active))
        return false;
    for (unsigned i = 0; i < channel->conn.lane_count; i++)
        if (channel->lane_queues[i].queued)
            worked |= feed_lane(&channel->lane_queues[i]);
    return worked;
}
