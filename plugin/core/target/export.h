/* Keys for direct lanes, as the owner of the memory hands them out. */
#ifndef HW_TARGET_EXPORT_H
#define HW_TARGET_EXPORT_H

#include "plugin/core/state/session.h"

/*
 * Handles HW_FRAME_KEY_ASK: checks the access, registers the region with the engine if need be, and
 * answers with the key or the refusal. The caller holds the session's lock.
 */
void hw_export_on_ask(struct hw_session *session, struct hw_reader *in);

/*
 * Handles HW_FRAME_CHECK: revokes each listed region whose memory has been replaced, and then
 * answers. The caller holds the session's lock.
 */
void hw_export_on_check(struct hw_session *session, struct hw_reader *in);

#endif
