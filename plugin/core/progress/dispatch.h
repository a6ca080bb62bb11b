/* Acts on the frames that a session's link delivers. */
#ifndef HW_PROGRESS_DISPATCH_H
#define HW_PROGRESS_DISPATCH_H

#include "plugin/core/state/session.h"

/*
 * Calls the handler of one frame. A malformed frame fails the link, and an unknown one is ignored.
 * The caller holds the session's lock.
 */
void hw_session_dispatch(struct hw_session *session, const struct nt_frame *frame);

#endif
