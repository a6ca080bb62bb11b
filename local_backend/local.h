/*
 * The same-host engine is a set of independent lanes over one connection. Each lane is a module
 * with these operations, which mirror the conn_* ones in plugin/engine/engine.h.
 */
#ifndef LOCAL_H
#define LOCAL_H

#include "plugin/base/ring.h"
#include "plugin/engine/engine.h"

#define LOCAL_WHY_SIZE 256 /* for the text of hw_lane.refused */

struct local_lane_ops {
    /* Required. Runs on both ends, after the handshake. A lane that cannot work sets `refused`. */
    int (*open)(struct hw_conn *conn, struct hw_lane **lane);
    /* Each of these five may be NULL. */
    int (*message)(struct hw_lane *lane, const struct hw_msg *message);
    bool (*progress)(struct hw_lane *lane);
    int64_t (*arm)(struct hw_lane *lane);
    void (*idle)(struct hw_lane *lane);
    int (*close)(struct hw_lane *lane);
    /* Required. Frees the lane, once close() has succeeded. */
    void (*free)(struct hw_lane *lane);
};

extern const struct local_lane_ops local_ring_lane;
extern const struct local_lane_ops local_map_lane;
extern const struct local_lane_ops local_process_vm_lane;
extern const struct local_lane_ops local_cuda_ipc_lane;
extern const struct local_lane_ops local_cuda_ring_lane;
extern const struct local_lane_ops local_cuda_host_lane;

/*
 * Target: fails if mapping the allocation at `base` would let a peer of another user read or write
 * more than the region allows.
 */
int local_check_exposure(const struct hw_conn *conn, const struct hw_extent *region, uint64_t base,
                         uint64_t size);

/* Sends a message, which the other end hands to message() of the same lane. */
int local_send(struct hw_lane *lane, const struct hw_msg *message);
/* Whether both ends are in one process, so that the peer's addresses are ours. */
bool local_same_process(const struct hw_conn *conn);

/*
 * A pipe over two shared-memory rings, which the initiator's first reserve() sets up. A lane embeds
 * this struct, zeroed. The functions below find it from `lane`, so they can stand in hw_pipe_ops
 * and local_lane_ops as they are.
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

void *local_pipe_reserve(struct hw_lane *lane, size_t *length);
void local_pipe_commit(struct hw_lane *lane, size_t length);
const void *local_pipe_peek(struct hw_lane *lane, size_t *length);
void local_pipe_consume(struct hw_lane *lane, size_t length);
int local_pipe_message(struct hw_lane *lane, const struct hw_msg *message);
void local_pipe_idle(struct hw_lane *lane);
void local_pipe_unmap(struct hw_lane *lane);

#endif
