/* The CUDA lanes in a build without CUDA. They exist so that both ends count the same lanes. */
#include <stdlib.h>

#include "local_backend/local.h"
#include "plugin/base/error.h"

/* Core looks for requests in every pipe, also in a refused one. */
static const void *no_bytes(struct hw_lane *lane, size_t *length)
{
    return NULL;
}

static const struct hw_direct_ops no_direct;
static const struct hw_pipe_ops no_pipe = {.peek = no_bytes};

static int open_refused(struct hw_conn *conn, struct hw_lane model, struct hw_lane **lane)
{
    *lane = malloc(sizeof(**lane));
    if (!*lane)
        return hw_no_memory("a lane");
    model.conn = conn;
    model.refused = "Haulway was built without CUDA";
    model.pairs = HW_PAIR(HAUL_MEMORY_CUDA, HAUL_MEMORY_CUDA);
    **lane = model;
    return HAUL_OK;
}

static int open_ipc(struct hw_conn *conn, struct hw_lane **lane)
{
    return open_refused(conn, (struct hw_lane){.name = "cuda-ipc", .direct = &no_direct}, lane);
}

static int open_ring(struct hw_conn *conn, struct hw_lane **lane)
{
    return open_refused(conn, (struct hw_lane){.name = "cuda-ring", .pipe = &no_pipe}, lane);
}

static int open_host(struct hw_conn *conn, struct hw_lane **lane)
{
    return open_refused(conn, (struct hw_lane){.name = "cuda-host", .pipe = &no_pipe}, lane);
}

static void free_lane(struct hw_lane *lane)
{
    free(lane);
}

const struct local_lane_ops local_cuda_ipc_lane = {.open = open_ipc, .free = free_lane};
const struct local_lane_ops local_cuda_ring_lane = {.open = open_ring, .free = free_lane};
const struct local_lane_ops local_cuda_host_lane = {.open = open_host, .free = free_lane};
