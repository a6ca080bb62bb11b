/* Chooses the part that gives a lane its next batch, and that batch's size. */
#include "plugin/core/initiator/turn.h"

#include "plugin/core/initiator/stage_initiator.h"

/* A paced batch takes about this long, and a direct lane has two of them. */
#define PACED_BATCH_NS (300 * HW_US)
#define PACED_INFLIGHT_NS (PACED_BATCH_NS * 3 / 2)
/* A priority gets a batch once higher ones have had this much of the lane. */
#define STARVATION_NS (16 * PACED_BATCH_NS)
/* What a batch counts for at least, since small ones take longer than their bytes say. */
#define MIN_WORK_NS (5 * HW_US)
/* Normal work is paced for this long after an urgent post. */
#define PACE_AFTER_URGENT_NS HW_SECOND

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

/* Lowers the turn's limit on bytes to what the lane moves of this plan in one slice of time. */
static void shorten(struct hw_next_batch *next, const struct hw_lane *lane)
{
    const struct hw_plan *plan = &next->part->plan;
    double batches = work_ns(lane, plan->bytes, plan->segments) / PACED_BATCH_NS;

    if (batches > 1) {
        uint64_t bytes = (uint64_t)((double)plan->bytes / batches);

        next->max_bytes = hw_min(next->max_bytes, hw_round_up(bytes + 1, 64 * HW_KIB));
    }
}

/* Fills in the turn if the lane has room for that priority. With `overdue`, any room will do. */
static bool offer(struct hw_lane_queue *lane_queue, enum hw_priority priority, bool overdue,
                  struct hw_next_batch *next)
{
    const struct hw_lane *lane = lane_queue->lane;
    struct hw_part *part = TAILQ_FIRST(&lane_queue->queues[priority]);

    if (!part)
        return false;

    bool paced = is_paced(hw_initiator_of(lane_queue->channel->session), priority);
    enum hw_room room = overdue || priority == HW_URGENT ? HW_ROOM_SPARE
                        : paced                          ? HW_ROOM_PACED
                                                         : HW_ROOM_USUAL;

    *next = (struct hw_next_batch){part, NULL, lane->max_batch_bytes, lane->max_batch_segments};
    if (lane_queue->stage) {
        next->stage = hw_stage_pick(lane_queue->stage, part->plan.bytes, room);
        if (next->stage)
            hw_stage_limits(next->stage, &part->plan, &next->max_bytes, &next->max_segments);
        return next->stage;
    }
    if (paced)
        shorten(next, lane);
    return lane_queue->inflight_count < lane->depth &&
           (room != HW_ROOM_PACED || lane_queue->inflight_ns < PACED_INFLIGHT_NS);
}

bool hw_schedule_next(struct hw_lane_queue *lane_queue, struct hw_next_batch *next)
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

void hw_schedule_account(struct hw_inflight *inflight)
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
