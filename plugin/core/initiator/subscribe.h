/* Published regions, as the initiator that subscribed to them hears of them. */
#ifndef HW_INITIATOR_SUBSCRIBE_H
#define HW_INITIATOR_SUBSCRIBE_H

#include "plugin/core/state/session.h"

/*
 * Adds a region from a blob or a frame to the table of the peer's regions. It needs no session's
 * lock. Returns HAUL_OK or an error.
 */
int hw_subscribe_add(struct hw_session *session, const struct hw_region_record *record);

/*
 * Handles HW_FRAME_SYNCED, the answer to one HW_FRAME_SUBSCRIBE. The caller holds the session's
 * lock.
 */
void hw_subscribe_on_synced(struct hw_session *session, struct hw_reader *in);

/*
 * Handles HW_FRAME_PUBLISH: adds the region, and wakes the lookups that wait. The caller holds the
 * session's lock.
 */
void hw_subscribe_on_region(struct hw_session *session, struct hw_reader *in);

#endif
