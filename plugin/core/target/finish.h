/* What a transfer does at its target after its data. Everything here needs the session's lock. */
#ifndef HW_TARGET_FINISH_H
#define HW_TARGET_FINISH_H

#include "plugin/core/state/session.h"

/* A signal that a GPU has yet to apply. It starts as zeros. */
struct hw_pending_signal {
    struct hw_gpu_signal *signal;
    struct hw_region *region;
    uint64_t lease; /* that it falls under, or 0 */
};

/* Makes the writes that came over direct lanes visible to the GPU. */
int hw_target_flush(struct hw_session *session);
/*
 * Carries out the body of HW_FRAME_FINISH, from the link or from a staged request: flushes to the
 * GPU, applies the signal and delivers the notification. It stops at the first that fails. After
 * HAUL_PENDING it must be called again, with the same body and `pending`.
 */
int hw_target_finish(struct hw_session *session, struct hw_reader *in,
                     struct hw_pending_signal *pending);
/* Goes on with the finishes from the link that wait for a GPU. True if any ended. */
bool hw_target_finish_step(struct hw_session *session);
/* For how many nanoseconds nothing that waits for a GPU needs a step. */
int64_t hw_target_finish_next_timeout(const struct hw_session *session);
/* These handle HW_FRAME_FINISH and HW_FRAME_FAILED. */
void hw_target_on_finish(struct hw_session *session, struct hw_reader *in);
void hw_target_on_failed(struct hw_session *session, struct hw_reader *in);

#endif
