/*
 * What follows a transfer's data: its signal, its notification, and its end. Everything here needs
 * the session's lock.
 */
#ifndef HW_INITIATOR_FINISH_H
#define HW_INITIATOR_FINISH_H

#include "plugin/core/initiator/xfer.h"

/*
 * Call it once the data is placed. Sends HW_FRAME_FINISH if the target has more to do, and ends the
 * transfer unless it must wait for the answer.
 */
void hw_finish_placed(struct hw_xfer *xfer);
/* The one place where a transfer ends. Another thread may free it or post it again at once. */
void hw_finish(struct hw_xfer *xfer);
/*
 * Releases a detached transfer unless it runs, and keeps its unseen failure for the next fence.
 * Needs the session's lock.
 */
void hw_finish_detached(struct hw_xfer *xfer);
/* Writes the part of HW_FRAME_FINISH before its message. False if the target has nothing to do. */
bool hw_finish_put(const struct hw_xfer *xfer, struct hw_writer *out);

#endif
