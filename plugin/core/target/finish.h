/*
 * A transfer's finish: what it does at its target after its data, such as a signal or a
 * notification.
 */
#ifndef HW_TARGET_FINISH_H
#define HW_TARGET_FINISH_H

#include "plugin/core/state/session.h"

/* A signal that a GPU has yet to apply. It starts as zeros. */
struct hw_pending_signal {
    struct hw_gpu_signal *signal;
    struct hw_region *region;
    uint64_t lease; /* that it falls under, or 0 */
};

/*
 * Makes the writes that came over direct lanes visible to the GPU. The caller holds the session's
 * lock. Returns HAUL_OK or an error.
 */
int hw_target_flush(struct hw_session *session);

/*
 * Carries out the body of HW_FRAME_FINISH, from the link or from a staged request: flushes to the
 * GPU, applies the signal and delivers the notification. It stops at the first that fails. The
 * caller holds the session's lock. After HAUL_PENDING it must be called again, with the same body
 * and `pending`.
 */
int hw_target_apply_finish(struct hw_session *session, struct hw_reader *in,
                           struct hw_pending_signal *pending);

/*
 * Goes on with the finishes from the link that wait for a GPU or a deadline. The caller holds the
 * session's lock. Returns true if any ended.
 */
bool hw_target_finish_step(struct hw_session *session);

/*
 * Returns for how many nanoseconds the deferred finishes need no step. The caller holds the
 * session's lock.
 */
int64_t hw_target_finish_next_timeout(const struct hw_session *session);

/*
 * Handles HW_FRAME_FINISH: carries it out now or defers it, and answers if it asks for that. The
 * caller holds the session's lock.
 */
void hw_target_on_finish(struct hw_session *session, struct hw_reader *in);

/*
 * Handles HW_FRAME_FAILED: queues HAUL_EVENT_PEER_XFER_FAILED if the agent asked for such events.
 * The caller holds the session's lock.
 */
void hw_target_on_failed(struct hw_session *session, struct hw_reader *in);

#endif
