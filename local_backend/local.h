/*
 * The local engine, for peers on the same host, is a set of independent lanes over one connection.
 * Each lane implements struct local_lane_ops, which mirrors the conn_* operations of
 * plugin/engine/engine.h. All of them run under the connection's lock.
 */
#ifndef LOCAL_H
#define LOCAL_H

#include "plugin/base/ring.h"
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

/*
 * A pipe over two shared-memory rings, which the initiator's first reserve() sets up. A lane embeds
 * this struct, zeroed. The functions below find it from `lane`, so they can be used directly in
 * hw_pipe_ops and local_lane_ops.
 */
struct local_pipe {
    struct hw_lane lane;
    struct hw_ring out;
    struct hw_ring in;
    void *mapping;
    bool offered;     /* the initiator waits to hear that the target has mapped it */
    uint64_t trimmed; /* out.position when its pages were last given back */
    char why[LOCAL_WHY_SIZE];
};

/* The first byte of the pipe's messages. A lane that has messages of its own gives them another. */
#define LOCAL_PIPE_MESSAGE 0

/*
 * Implements hw_pipe_ops.reserve(). The initiator's first call offers the rings to the target. The
 * caller holds the connection's lock. Returns NULL while the ring is full or not yet accepted.
 */
void *local_pipe_reserve(struct hw_lane *lane, size_t *length);

/*
 * Implements hw_pipe_ops.commit(): publishes the bytes and wakes the peer. The caller holds the
 * connection's lock.
 */
void local_pipe_commit(struct hw_lane *lane, size_t length);

/*
 * Implements hw_pipe_ops.peek(). The caller holds the connection's lock. Returns NULL if nothing is
 * unread.
 */
const void *local_pipe_peek(struct hw_lane *lane, size_t *length);

/*
 * Implements hw_pipe_ops.consume(): frees the bytes, and now and then wakes the writer. The caller
 * holds the connection's lock.
 */
void local_pipe_consume(struct hw_lane *lane, size_t length);

/*
 * Handles the offer of the rings, or the answer to it. The caller holds the connection's lock.
 * Returns a status, which is HAUL_EIO for a message out of turn.
 */
int local_pipe_message(struct hw_lane *lane, const struct hw_msg *message);

/*
 * Gives the pages of an empty outgoing ring back to the kernel, and lifts a refusal that a shortage
 * caused. The caller holds the connection's lock.
 */
void local_pipe_idle(struct hw_lane *lane);

/* Unmaps the rings, if they are mapped. The caller holds the connection's lock. */
void local_pipe_unmap(struct hw_lane *lane);

#endif
