/* The program's calls on a transfer. The caller holds no session's lock for any of them. */
#ifndef HW_ENTRY_POST_H
#define HW_ENTRY_POST_H

#include "plugin/core/initiator/xfer.h"

/*
 * Checks and plans a transfer, and stores its handle. It sends nothing. Returns HAUL_OK or an
 * error.
 */
int hw_xfer_prepare(struct hw_session *session, const struct haul_xfer_params *params,
                    haul_xfer_t *handle);

/*
 * Prepares one of the library's own transfers, which may use only the regions in `allowed`. That
 * must outlive the posts. The caller gets a reference, which hw_xfer_destroy() drops. Returns
 * HAUL_OK or an error.
 */
int hw_xfer_prepare_within(struct hw_session *session, const struct haul_xfer_params *params,
                           const struct hw_region_set *allowed, struct hw_xfer **xfer);

/*
 * Releases `*xfer` unless it is NULL, drops the caller's reference and stores NULL. Returns
 * HAUL_OK, or HAUL_EBUSY and then keeps it.
 */
int hw_xfer_destroy(struct hw_xfer **xfer);

/*
 * Starts a run of the transfer, and never waits. Returns HAUL_PENDING, HAUL_OK if it has ended
 * already, or an error.
 */
int hw_xfer_post(struct hw_xfer *xfer, const struct haul_post_params *params);

/*
 * Does the first half of a post: marks the transfer as running, and copies the parameters. If it
 * returns HAUL_OK, hw_xfer_start() must follow.
 */
int hw_xfer_claim(struct hw_xfer *xfer, const struct haul_post_params *params);

/*
 * Does the second half of a post: hands the transfer to its session, and moves it on if that lock
 * is free. Returns what hw_xfer_post() does.
 */
int hw_xfer_start(struct hw_xfer *xfer);

/*
 * Drives progress until the transfer has ended or the timeout has passed. Returns hw_xfer_result().
 */
int hw_xfer_wait(struct hw_xfer *xfer, int64_t timeout_ns);

/*
 * Returns the transfer's status for the program, and sets a failure's message. The failure then
 * counts as seen, and no longer fails a fence.
 */
int hw_xfer_result(struct hw_xfer *xfer);

/* Marks the failure of that run as seen, when the program has taken its event. */
void hw_xfer_seen(struct hw_xfer *xfer, uint64_t run);

/*
 * Aborts the transfer, and waits until it touches no memory. Returns HAUL_OK, or HAUL_EBUSY after
 * the option busy_timeout.
 */
int hw_xfer_cancel(struct hw_xfer *xfer);

/* Cancels the transfer and retires its handle. After HAUL_EBUSY the call can be repeated. */
int hw_xfer_release(struct hw_xfer *xfer);

/*
 * Retires the handle. A transfer that runs goes on, and is released at its end. Returns HAUL_OK or
 * HAUL_ESTALE.
 */
int hw_xfer_detach(struct hw_xfer *xfer);

/* Fills in what xfer_info() reports: the status, the path, and why no faster one was taken. */
void hw_xfer_describe(struct hw_xfer *xfer, struct haul_xfer_info *info);

/* Releases the transfers that the program has not, when the agent has no sessions left. */
void hw_xfers_retire(struct hw_agent *agent);

#endif
