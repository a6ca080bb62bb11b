/* Sizes the batches of a staged lane, and chooses the pipe that has room for the next one. */
#include "plugin/core/initiator/stage_pick.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/stage_pages.h"
#include "plugin/core/initiator/stage_state.h"
#include "plugin/core/initiator/xfer.h"

/* For large parts: each pipe that the engine asks for adds this much, and all pipes share the sum.
 */
#define SIBLING_LOAD (4 * HW_MIB)
#define LEAST_SHARE (2 * HW_MIB)
#define PACED_LOAD (2 * HW_MIB) /* on one host; a network's answers take longer */
#define HOST_BYTES HW_MIB
#define HOST_SEGMENTS 2048
#define GPU_BYTES (2 * HW_MIB)
#define GPU_SEGMENTS 16384
#define SLOT_SEGMENTS (1u << 17)
/* Smaller parts keep to a lane's first pipe, where they share system calls. */
#define SPREAD_BYTES (128 * HW_KIB)
/* But they overflow into others on a path that holds more than this. */
#define LONG_PATH_BYTES (2 * HW_MIB)

void hw_stage_limits(const struct hw_stage *stage, const struct hw_plan *plan, uint64_t *max_bytes,
                     uint64_t *max_segments)
{
    bool gpu =
        plan->local[0]->memory == HAUL_MEMORY_CUDA || plan->remote[0]->memory == HAUL_MEMORY_CUDA;
    const struct hw_lane *lane = stage->io.lane;

    *max_bytes = lane->slots ? lane->slot_size : gpu ? GPU_BYTES : HOST_BYTES;
    *max_segments = lane->slots ? SLOT_SEGMENTS : gpu ? GPU_SEGMENTS : HOST_SEGMENTS;
    if (hw_pages_suit(plan)) {
        uint64_t length = plan->rows ? plan->rows->length : plan->segs[0].length;

        *max_bytes = hw_min(*max_bytes, hw_min(*max_bytes, length) * HW_PAGES_MAX_BLOCKS);
        *max_segments = HW_PAGES_MAX_BLOCKS;
    }
}

static uint64_t load_of(const struct hw_stage *stage)
{
    return ((const struct initiator_end *)stage)->load;
}

/* `usual` is the limit on a short path, and the window is shared by `pipes` pipes. */
static bool has_room(const struct hw_stage *stage, enum hw_room room, uint64_t usual,
                     unsigned pipes)
{
    const struct initiator_end *end = (const struct initiator_end *)stage;
    uint64_t paced = crosses_network(stage) ? usual / 2 : PACED_LOAD;
    uint64_t share = hw_window_bytes(&end->first->window, room == HW_ROOM_PACED) / pipes;
    uint64_t most = room == HW_ROOM_PACED   ? hw_max(paced, share)
                    : room == HW_ROOM_USUAL ? hw_max(usual, share)
                                            : hw_max(MAX_LOAD, share) + MAX_LOAD;

    /* A second batch keeps the pipe busy while the first one's answer travels. */
    if (room == HW_ROOM_USUAL && end->count < 2)
        return true;
    /* With more requests unanswered, the target could forget a finish. */
    return end->load < most && end->count < HW_STAGE_MAX_SERIALS;
}

/* Returns how many of the wanted pipes take batches now, and stores the least loaded of them. */
static unsigned pipes_in_use(struct hw_stage *first, struct hw_stage **best)
{
    unsigned wanted = first->io.lane->pipes_wanted;
    unsigned in_use = 1;

    *best = first;
    for (struct hw_stage *stage = first->next; stage && wanted > 1; stage = stage->next, wanted--) {
        if (stage->io.lane->standby)
            continue;
        in_use++;
        if (load_of(stage) < load_of(*best))
            *best = stage;
    }
    return in_use;
}

/* Tells the engine how many pipes the lane should have, and which of them it should connect. */
static void want_pipes(struct initiator_end *first)
{
    struct hw_lane *lane = first->stage.io.lane;

    if (first->load < HOST_BYTES && !lane->pipes_wanted)
        return;

    unsigned wanted = hw_pipe_count_wanted(&first->pipe_count, &first->window);

    if (wanted != lane->pipes_wanted)
        hw_log(HAUL_LOG_DEBUG, "%s: %u streams, for a round trip of %lld us that holds %llu KiB",
               first->stage.session->name, wanted, (long long)(lane->round_trip_ns / HW_US),
               (unsigned long long)(hw_window_path_bytes(&first->window) / HW_KIB));
    lane->pipes_wanted = wanted;
    for (unsigned left = lane->pipes_wanted; lane && left; lane = lane->sibling, left--)
        lane->wanted |= lane->standby;
}

/*
 * Two slots keep PCIe busy in one direction. So a transfer to or from the peer's host memory takes
 * no more, and leaves the others to the opposite direction.
 */
static bool has_slot(const struct initiator_end *end, const struct hw_part *part)
{
    unsigned writes = (unsigned)__builtin_popcount(end->slots & end->write_slots);

    if (end->count == end->stage.io.lane->slots)
        return false;
    return part->plan.remote[0]->memory != HAUL_MEMORY_HOST ||
           (part->xfer->write ? writes : end->count - writes) < 2;
}

struct hw_stage *hw_stage_pick(struct hw_stage *first, const struct hw_part *part,
                               enum hw_room room)
{
    struct initiator_end *end = (struct initiator_end *)first;
    bool is_small = part->plan.bytes < SPREAD_BYTES;
    struct hw_stage *best;

    if (hw_stage_has_slots(first))
        return has_slot(end, part) ? first : NULL;
    if (is_small && room != HW_ROOM_SPARE &&
        has_room(first, room, MAX_LOAD, pipes_in_use(first, &best)))
        return first;
    if (end->pipe_count.most > 1 &&
        (!is_small || hw_window_path_bytes(&end->window) > LONG_PATH_BYTES))
        want_pipes(end);

    unsigned pipes = pipes_in_use(first, &best);
    uint64_t sum = hw_max(MAX_LOAD, end->pipe_count.least * SIBLING_LOAD);
    uint64_t usual =
        hw_min(hw_max(sum / hw_max(first->io.lane->pipes_wanted, 1), LEAST_SHARE), MAX_LOAD);

    return has_room(best, room, usual, pipes) ? best : NULL;
}

void hw_stage_measure(struct hw_stage *stage, const struct hw_window_stamp *stamp, uint64_t load,
                      uint64_t bytes)
{
    struct initiator_end *first = (struct initiator_end *)stage;
    unsigned pipes = pipes_in_use(&first->stage, &(struct hw_stage *){NULL});
    int64_t now = hw_now();

    hw_window_measure(&first->window, stamp, load, pipes, now);
    first->stage.io.lane->round_trip_ns = first->window.round_trip_ns;
    if (bytes >= SPREAD_BYTES && first->stage.io.lane->pipes_wanted)
        hw_pipe_count_measure(&first->pipe_count, &first->window, stamp, bytes, pipes, now);
}
