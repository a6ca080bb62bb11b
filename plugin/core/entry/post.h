/* The program's calls on a transfer. Call these without a session's lock. */
#ifndef HW_ENTRY_POST_H
#define HW_ENTRY_POST_H

#include "plugin/core/initiator/xfer.h"

int hw_xfer_prepare(struct hw_session *session, const struct haul_xfer_params *params,
                    haul_xfer_t *handle);
/*
 * For the library's own transfers. `allowed` must outlive the posts, and the caller gets a
 * reference, which hw_xfer_destroy() drops.
 */
int hw_xfer_prepare_within(struct hw_session *session, const struct haul_xfer_params *params,
                           const struct hw_region_set *allowed, struct hw_xfer **xfer);
/* Releases `*xfer`, if it is not NULL, and stores NULL there unless that is busy. */
int hw_xfer_destroy(struct hw_xfer **xfer);
int hw_xfer_post(struct hw_xfer *xfer, const struct haul_post_params *params);
/* The two halves of a post. Only the first can refuse, and the second must follow if it does not.
 */
int hw_xfer_claim(struct hw_xfer *xfer, const struct haul_post_params *params);
int hw_xfer_start(struct hw_xfer *xfer);
int hw_xfer_wait(struct hw_xfer *xfer, int64_t timeout_ns);
/* The transfer's status for the program. A failure counts as seen, and no longer fails a fence. */
int hw_xfer_result(struct hw_xfer *xfer);
/* The program has taken the event which says that this run of the transfer has failed. */
void hw_xfer_seen(struct hw_xfer *xfer, uint64_t run);
int hw_xfer_cancel(struct hw_xfer *xfer);
int hw_xfer_release(struct hw_xfer *xfer);
/* Retires the handle. A transfer that runs goes on, and is released at its end. */
int hw_xfer_detach(struct hw_xfer *xfer);
void hw_xfer_describe(struct hw_xfer *xfer, struct haul_xfer_info *info);
/* For an agent that has no sessions left: releases the transfers that the program has not. */
void hw_xfers_retire(struct hw_agent *agent);

#endif
