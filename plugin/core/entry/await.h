/* Makes a thread, a callback or a CUDA stream wait. Call these without a session's lock. */
#ifndef HW_ENTRY_AWAIT_H
#define HW_ENTRY_AWAIT_H

#include "plugin/core/initiator/xfer.h"

/* Waits until the counter is at least `value`. Returns HAUL_PENDING after the timeout. */
int hw_counter_wait(const struct hw_counter *counter, uint64_t value, int64_t timeout_ns);
/* Has the next hw_wake() call `fn`, and stores how often counters must be read all the same. */
int hw_counters_watch(struct hw_agent *agent, haul_done_fn fn, void *arg, int64_t *poll_us);
/* Has a running transfer call `fn` at its end and returns HAUL_PENDING, or returns its result. */
int hw_xfer_watch(struct hw_xfer *xfer, haul_done_fn fn, void *arg);
/* Waits until a stream has reached the mark. Returns HAUL_PENDING after the timeout. */
int hw_mark_wait(struct hw_agent *agent, haul_mark_t mark, int64_t timeout_ns);
/* Holds the stream that `params` names until the posted transfer has ended. */
int hw_stream_wait_xfer(struct hw_xfer *xfer, const struct haul_hold_params *params);
/* Holds the stream that `params` names until its counter is reached, or the timeout has passed. */
int hw_stream_wait_counter(struct hw_agent *agent, const struct haul_hold_params *params,
                           int64_t timeout_ns);

#endif
