/*
 * The local engine, for peers on the same host, is a set of independent lanes over one connection.
 * Each lane implements struct local_lane_ops, which mirrors the conn_* operations of
 * plugin/engine/engine.h. All of them run under the connection's lock.
 */
#ifndef LOCAL_H
#define LOCAL_H

#include "plugin/engine/engine.h"

#define LOCAL_WHY_SIZE 256 /* for the text of hw_lane.refused */

struct local_lane_ops {
    /*
     * Required. Creates the lane, on both ends, after the handshake. A lane that cannot work with
     * this peer still succeeds, and sets hw_lane.refused.
     */
    int (*open)(struct hw_conn *conn, struct hw_lane **lane);
    /* Optional. Handles what the other end gave to local_send(). An error fails the connection. */
    int (*message)(struct hw_lane *lane, const struct hw_msg *message);
    /* Optional. Does a bounded piece of work. Returns true if it did any work. */
    bool (*progress)(struct hw_lane *lane);
    /* Optional. Returns for how many nanoseconds core may sleep, as conn_arm() does. */
    int64_t (*arm)(struct hw_lane *lane);
    /* Optional. Releases memory, because the connection has been idle for a while. */
    void (*idle)(struct hw_lane *lane);
    /* Optional. Stops all access to memory. It is repeated while it returns HAUL_PENDING. */
    int (*close)(struct hw_lane *lane);
    /* Required. Frees the lane, once close() has succeeded. */
    void (*free)(struct hw_lane *lane);
};

/* The lanes. Each is defined in the file of its name, and "cuda-host" in cuda_ring.c. */
extern const struct local_lane_ops local_ring_lane;
extern const struct local_lane_ops local_map_lane;
extern const struct local_lane_ops local_process_vm_lane;
extern const struct local_lane_ops local_cuda_ipc_lane;
extern const struct local_lane_ops local_cuda_ring_lane;
extern const struct local_lane_ops local_cuda_host_lane;

/* ---- conn.c ---- */

/*
 * Target: checks whether the peer may map the allocation of `size` bytes at `base` that holds
 * `region`. The caller holds the connection's lock. Returns HAUL_ENOPATH if that would let another
 * user read or write more than the region allows, else HAUL_OK.
 */
int local_check_exposure(const struct hw_conn *conn, const struct hw_extent *region, uint64_t base,
                         uint64_t size);

/*
 * Sends a message to message() of the same lane at the other end. The caller holds the connection's
 * lock. Returns a status.
 */
int local_send(struct hw_lane *lane, const struct hw_msg *message);

/*
 * Returns true if both ends are in one process, so that the peer's addresses are ours. Needs no
 * lock.
 */
bool local_same_process(const struct hw_conn *conn);

#endif
