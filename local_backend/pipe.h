/* The byte streams in shared memory that the lanes "ring", "cuda-ring" and "cuda-host" use. */
#ifndef LOCAL_PIPE_H
#define LOCAL_PIPE_H

#include "local_backend/local.h"
#include "plugin/base/ring.h"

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
