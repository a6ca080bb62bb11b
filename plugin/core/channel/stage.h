/*
 * Staging makes a pipe act as a direct lane. The initiator sends each batch as a request: its
 * remote ranges and, for a write, its bytes. The target checks the ranges, scatters or gathers, and
 * answers. GPU memory passes through a pinned buffer on its side, or through the lane's staging
 * buffer. Everything here needs the session's lock.
 *
 * Four rules make it right:
 *
 *   - Answers come in the order of the requests, so neither needs an id.
 *   - A request or a payload that has begun is always sent whole. After a failure the target drops
 *     the rest of a write's bytes, and sends zeros for the rest of a read's. So a failed transfer
 *     leaves both streams in step, and the others go on.
 *   - The target checks every range before it moves a byte, and copies or exposes memory only under
 *     the session's lock. A revocation takes that lock, fails the requests concerned and cancels
 *     their zero-copy operations, so only a copy that the GPU has begun can make it wait.
 *   - A request's last answer is sent after the target's last access, and the batch ends only with
 *     that answer. So a transfer that has ended touches no memory on either side.
 *
 * When a pipe restarts, the target forgets the requests in hand, and the initiator sends the
 * unanswered ones again. Their bytes can safely move twice, but a finish (the signal and the
 * notification) must not be repeated: the target knows by its serial number that it has carried one
 * out, and then drops the whole request.
 *
 * A lane may have several pipes, such as TCP streams (hw_lane.sibling). It then has a chain of
 * stages, one for each pipe. The functions here take the first.
 */
#ifndef HW_CHANNEL_STAGE_H
#define HW_CHANNEL_STAGE_H

#include <stdbool.h>
#include <stdint.h>

struct hw_stage;

/* The longest body of HW_FRAME_FINISH that a request may carry. */
#define HW_STAGE_MAX_FINISH 4096

/*
 * Stops the stages of a closing channel. The caller holds the session's lock. Repeat it until it
 * returns true: then the GPU no longer copies for them.
 */
bool hw_stage_stop(struct hw_stage *stage);

/*
 * Frees the stages, or nothing for NULL. The caller holds the session's lock, and must finish the
 * batches that they still had.
 */
void hw_stage_free(struct hw_stage *stage);

/*
 * Does a bounded piece of each stage's work. The caller holds the session's lock. Returns true if
 * there was any.
 */
bool hw_stage_step(struct hw_stage *stage);

/*
 * Returns for how many nanoseconds the stages need no step, unless a pipe moves. The caller holds
 * the session's lock.
 */
int64_t hw_stage_next_timeout(const struct hw_stage *stage);

/* Returns whether a request is under way. The caller holds the session's lock. */
bool hw_stage_is_busy(const struct hw_stage *stage);

/* Gives idle buffers back. The caller holds the session's lock. */
void hw_stage_trim(struct hw_stage *stage);

/*
 * Fails the connection, since the other end has broken the protocol in the way that `what` says.
 * The caller holds the session's lock. Returns false, for the caller to pass on.
 */
bool hw_stage_violation(struct hw_stage *stage, const char *what);

#endif
