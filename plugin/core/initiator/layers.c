/* Cuts a transfer with a cue into ranges of layers. */
#include "plugin/core/initiator/layers.h"

#include <inttypes.h>

#include "plugin/base/error.h"

/*
 * Layers that are released together go together, since each range costs a round trip. But no layer
 * of a range counts as arrived before all have, so ranges start short and stay below this size.
 */
#define LAYER_RANGE_BYTES (32 * HW_MIB)

int hw_layers_check(const struct hw_xfer *xfer, uint32_t layers)
{
    for (unsigned i = 0; layers > 1 && i < xfer->part_count; i++) {
        const struct hw_plan *plan = &xfer->parts[i].plan;

        if (!plan->local_pages)
            return hw_fail(HAUL_EINVAL, "the cue has %u layers, but %s", layers,
                           xfer->pagings ? "a newer region lies over a part of one"
                                         : "the transfer is a list of blocks, which has none");
        if (i && plan->local_pages == xfer->parts[i - 1].plan.local_pages)
            return hw_fail(HAUL_EINVAL,
                           "with a cue, a group's layers must lie in one kind of memory");
    }
    for (unsigned i = 0; i < xfer->part_count; i++)
        if (xfer->parts[i].plan.seg_count % layers)
            return hw_fail(HAUL_EINVAL,
                           "the transfer has %" PRIu64
                           " layers, which is no multiple of the cue's %u",
                           xfer->parts[i].plan.seg_count, layers);
    return HAUL_OK;
}

bool hw_layers_are_due(const struct hw_xfer *xfer)
{
    const struct hw_round *round = xfer->post.round;

    return hw_round_released(round) > round->arrived || hw_round_check(round, "");
}

int hw_layers_take(struct hw_xfer *xfer)
{
    const struct hw_round *round = xfer->post.round;
    const uint32_t released = hw_round_released(round);

    if (xfer->layer_range_end > round->arrived)
        return HAUL_OK;
    if (released <= round->arrived) {
        int status = hw_round_check(round, "was not released");

        return status ? status : HAUL_PENDING;
    }

    uint64_t fitting = LAYER_RANGE_BYTES / hw_max(xfer->bytes / round->cue->layers, 1);
    uint64_t count = hw_min(released - round->arrived, hw_max(hw_min(round->arrived, fitting), 1));

    xfer->layer_range_end = round->arrived + (uint32_t)count;
    xfer->finish_flags =
        xfer->post.flags & (hw_layers_remain(xfer) ? HAUL_POST_SIGNAL_ADD : HW_POST_FINISH);
    if (xfer->post.signal.add)
        xfer->post.signal.value = xfer->post.layer_signal * count;
    return HAUL_OK;
}

struct hw_cursor hw_layers_cursor(const struct hw_part *part)
{
    const struct hw_round *round = part->xfer->post.round;
    const struct hw_plan *plan = &part->plan;
    const uint32_t layers = round->cue->layers;

    return (struct hw_cursor){.plan = plan,
                              .seg = plan->seg_count / layers * round->arrived,
                              .left = plan->bytes / layers *
                                      (part->xfer->layer_range_end - round->arrived)};
}

void hw_layers_placed(struct hw_xfer *xfer)
{
    hw_round_advance(xfer->post.round, xfer->layer_range_end);
    xfer->signalled = xfer->notified = false;
    xfer->phase = HW_PHASE_CUE;
    hw_xfer_schedule(xfer);
}
