/* The program's calls on a cue. The caller holds no lock for any of them. */
#ifndef HW_ENTRY_CUE_H
#define HW_ENTRY_CUE_H

#include "plugin/core/initiator/xfer.h"
#include "plugin/core/state/cue.h"

/*
 * Does cue_open(): makes a cue on the GPU that has its status word, and stores its handle. Returns
 * HAUL_OK or an error.
 */
int hw_cue_open(struct hw_agent *agent, const struct haul_cue_params *params, haul_cue_t *handle);

/*
 * Begins a round in which the transfer moves each layer once the stream has released it. Returns
 * what a post does. If the post is refused, the round fails too.
 */
int hw_cue_post(struct hw_cue *cue, void *stream, struct hw_xfer *xfer,
                const struct haul_post_params *params);

/*
 * Begins a round in which a peer writes, and a counter of ours counts the layers from `base` on.
 * `session` is that peer, or NULL. Returns HAUL_OK or an error.
 */
int hw_cue_expect(struct hw_cue *cue, void *stream, struct hw_session *session, const void *counter,
                  uint64_t base);

/*
 * Launches the kernel with which the stream releases the first `layers`, or with `hold` waits for
 * them. Returns HAUL_OK or an error.
 */
int hw_cue_launch(struct hw_cue *cue, void *stream, uint32_t layers, bool hold);

/*
 * Waits until all rounds have ended. Returns the last one's status, or HAUL_PENDING after the
 * timeout.
 */
int hw_cue_wait(struct hw_cue *cue, int64_t timeout_ns);

/*
 * Cancels the open rounds, and waits for their end. Returns HAUL_OK, or HAUL_EBUSY after the option
 * busy_timeout.
 */
int hw_cue_cancel(struct hw_cue *cue);

/*
 * Cancels the open rounds, frees the cue's GPU memory and retires its handle. After HAUL_EBUSY the
 * call can be repeated.
 */
int hw_cue_close(struct hw_cue *cue);

/*
 * Closes the cues that the program has left open, once the agent takes no new ones. Returns HAUL_OK
 * or HAUL_EBUSY.
 */
int hw_cues_close(struct hw_agent *agent);

#endif
