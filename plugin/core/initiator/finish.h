/* A transfer's finish: the signal and the notification that follow its data, and then its end. */
#ifndef HW_INITIATOR_FINISH_H
#define HW_INITIATOR_FINISH_H

#include "plugin/core/initiator/xfer.h"

/*
 * Goes on with a transfer whose data is placed. Sends HW_FRAME_FINISH if the target has more to do,
 * and ends the transfer unless it must wait for the answer. The caller holds the session's lock.
 */
void hw_finish_placed(struct hw_xfer *xfer);

/*
 * Ends a transfer with its `error`, and tells all who wait for it. No other function does so. The
 * caller holds the session's lock. Another thread may free the transfer or post it again at once.
 */
void hw_xfer_complete(struct hw_xfer *xfer);

/*
 * Releases a detached transfer unless it runs, and keeps its unseen failure for the next fence. The
 * caller holds the session's lock.
 */
void hw_finish_detached(struct hw_xfer *xfer);

/*
 * Writes the part of HW_FRAME_FINISH before its message. The caller holds the session's lock.
 * Returns false if the target has nothing to do.
 */
bool hw_finish_put(const struct hw_xfer *xfer, struct hw_writer *out);

#endif
