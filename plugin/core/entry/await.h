/* Makes a thread, a callback or a CUDA stream wait for a counter, a transfer or a mark. */
#ifndef HW_ENTRY_AWAIT_H
#define HW_ENTRY_AWAIT_H

#include "plugin/core/initiator/xfer.h"

/*
 * Waits until the counter is at least `value`. The caller holds no session's lock. Returns HAUL_OK,
 * an error, or HAUL_PENDING after the timeout.
 */
int hw_counter_wait(const struct hw_counter *counter, uint64_t value, int64_t timeout_ns);

/*
 * Has `fn` called once, the next time that any counter may have changed. Stores in `*poll_us` how
 * often the program must read its counters all the same, since a NIC's signals wake nobody. Fails
 * only without memory.
 */
int hw_counters_watch(struct hw_agent *agent, haul_done_fn fn, void *arg, int64_t *poll_us);

/*
 * Has a running transfer call `fn` at its end, and returns HAUL_PENDING. If it is not running,
 * returns its result instead. Takes the session's lock.
 */
int hw_xfer_watch(struct hw_xfer *xfer, haul_done_fn fn, void *arg);

/*
 * Waits until a stream has reached the mark. The caller holds no session's lock. Returns HAUL_OK,
 * an error, or HAUL_PENDING after the timeout.
 */
int hw_mark_wait(struct hw_agent *agent, haul_mark_t mark, int64_t timeout_ns);

/*
 * Holds the stream that `params` names until the posted transfer has ended. Takes the session's
 * lock. Returns HAUL_OK or an error.
 */
int hw_stream_wait_xfer(struct hw_xfer *xfer, const struct haul_hold_params *params);

/*
 * Holds the stream that `params` names until its counter is reached, or the timeout has passed. The
 * caller holds no session's lock. Returns HAUL_OK or an error.
 */
int hw_stream_wait_counter(struct hw_agent *agent, const struct haul_hold_params *params,
                           int64_t timeout_ns);

#endif
