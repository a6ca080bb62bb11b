/*
 * Published regions: a target tells the peers that subscribed of each. Withdrawals travel as
 * revocations.
 */
#ifndef HW_TARGET_PUBLISH_H
#define HW_TARGET_PUBLISH_H

#include "plugin/core/state/region.h"
#include "plugin/core/state/session.h"

/* Tells every subscriber of a new region, if that is published. It takes each session's lock. */
void hw_publish_region(struct hw_agent *agent, struct hw_region *region);

/*
 * Handles HW_FRAME_SUBSCRIBE: sends all published regions the first time, and then HW_FRAME_SYNCED.
 * The caller holds the session's lock.
 */
void hw_publish_on_subscribe(struct hw_session *session, struct hw_reader *in);

/*
 * Sends a region's record if it is published, and the peer has subscribed and may reach it. The
 * caller holds the session's lock.
 */
void hw_publish_to(struct hw_session *session, const struct hw_region_ref *ref);

/*
 * Calls hw_publish_to() for each region, in the order of the ids. The caller holds the session's
 * lock.
 */
void hw_publish_all(struct hw_session *session);

#endif
