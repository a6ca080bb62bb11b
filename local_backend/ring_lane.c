/* The lane "ring": core stages any memory through the pipe, and both processes copy at once. */
#include <stdlib.h>

#include "local_backend/costs.h"
#include "local_backend/pipe.h"
#include "plugin/base/error.h"

static const struct hw_pipe_ops ops = {
    .reserve = local_pipe_reserve,
    .commit = local_pipe_commit,
    .peek = local_pipe_peek,
    .consume = local_pipe_consume,
};

static int ring_open(struct hw_conn *conn, struct hw_lane **lane)
{
    struct local_pipe *pipe = calloc(1, sizeof(*pipe));

    if (!pipe)
        return hw_no_memory("a lane");
    pipe->lane = (struct hw_lane){
        .name = "ring",
        .conn = conn,
        .pipe = &ops,
        .pairs = HW_ALL_PAIRS,
        .flags = HW_LANE_LOSSLESS | HW_LANE_READ_IN_PLACE,
        .fixed_ns = RING_FIXED_NS,
        .segment_ns = RING_SEGMENT_NS,
        .byte_ns = RING_BYTE_NS,
    };
    *lane = &pipe->lane;
    return HAUL_OK;
}

static void ring_free(struct hw_lane *lane)
{
    local_pipe_unmap(lane);
    free(HW_CONTAINER(lane, struct local_pipe, lane));
}

const struct local_lane_ops local_ring_lane = {
    .open = ring_open,
    .message = local_pipe_message,
    .idle = local_pipe_idle,
    .free = ring_free,
};
