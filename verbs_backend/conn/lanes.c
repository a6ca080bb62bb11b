/* Shows core a connection's lanes and their costs. */
#include "verbs_backend/conn/conn.h"

#define ROUND_TRIP_NS 6000
#define REQUEST_NS 70 /* a NIC takes some 15 million work requests a second from one core */

/*
 * Staging trades a work request for two copies. For Soft-RoCE each request is a packet through the
 * kernel. A queue pair has only so many reads in flight, so that those cost more than writes.
 */
static void set_costs(struct hv_conn *conn, const struct hv_pair *first)
{
    struct hw_lane *rdma = &conn->rdma_lane;
    struct hw_lane *staged = &conn->pipes[HV_HOST_PIPE].lane;
    struct hw_lane *ring = &conn->pipes[HV_GPU_PIPE].lane;
    const struct hv_qp *qp = first->qp;
    uint32_t vendor = first->rail->device.vendor_id;
    bool software = vendor == HV_SOFTWARE_VENDOR || !vendor;
    int asked = conn->engine->qps;
    double byte_ns = first->line_byte_ns;

    /* Two fill both ports of a bond, and four a rail of 400G with reads of 8 KiB. */
    conn->write_qps = asked > 0 ? asked : software ? 1 : 2;
    conn->read_qps = asked > 0 ? asked : software ? 1 : 4;

    double read_ns = (double)ROUND_TRIP_NS /
                     (double)(conn->read_qps * hw_min(qp->self.read_depth, qp->peer.read_depth));

    rdma->fixed_ns = software ? 10000 : 4000;
    rdma->segment_ns = software ? 3000 : REQUEST_NS;
    rdma->read_extra_ns = read_ns > rdma->segment_ns ? read_ns - rdma->segment_ns : 0;
    rdma->byte_ns = byte_ns;
    staged->fixed_ns = ring->fixed_ns = software ? 30000 : 10000;
    staged->segment_ns = 15;
    staged->byte_ns = byte_ns + (software ? 0.5 : 0.1);
    /*
     * With these costs gpu-ring wins exactly where a block's work request takes longer than its
     * bytes.
     */
    ring->segment_ns = 2;
    ring->byte_ns = byte_ns + (byte_ns < 0.09 ? byte_ns : 0.09);
}

void hv_conn_ready(struct hv_conn *conn, const struct hv_pair *first)
{
    struct hw_conn *core = conn->core;

    conn->rdma_lane = (struct hw_lane){
        .name = "rdma",
        .conn = core,
        .direct = &hv_rdma_ops,
        .pairs = HW_ALL_PAIRS,
        .flags = HW_LANE_SIGNALS | HW_LANE_CLOSE_REVOKES |
                 (conn->engine->signal_mode == HV_SIGNAL_ATOMIC ? 0 : HW_LANE_RELAYS_SIGNALS),
        .depth = HV_DEPTH,
        .max_batch_bytes = 256 * HW_MIB,
        .max_batch_segments = 65536,
    };
    conn->pipes[HV_HOST_PIPE].lane = (struct hw_lane){
        .name = "staged", .conn = core, .pipe = &hv_pipe_ops, .pairs = HW_ALL_PAIRS};
    conn->pipes[HV_GPU_PIPE].lane = (struct hw_lane){
        .name = "gpu-ring",
        .conn = core,
        .pipe = &hv_pipe_ops,
        .staging = &hv_staging_ops,
        .pairs = HW_PAIR(HAUL_MEMORY_CUDA, HAUL_MEMORY_CUDA),
        .slots = HV_STAGING_SLOTS,
        .slot_size = HV_STAGING_SLOT_SIZE,
    };
    if (first)
        set_costs(conn, first);
    core->lanes[0] = &conn->rdma_lane;
    core->lanes[1] = &conn->pipes[HV_HOST_PIPE].lane;
    core->lanes[2] = &conn->pipes[HV_GPU_PIPE].lane;
    core->lane_count = 3;
    conn->ready = true;
    hw_conn_ready(core);
}
