/* Named regions: a target tells the peers that subscribed. Withdrawals travel as revocations. */
#ifndef HW_TARGET_PUBLISH_H
#define HW_TARGET_PUBLISH_H

#include "plugin/core/state/region.h"
#include "plugin/core/state/session.h"

/* Tells every subscriber of a new region, if it has a name. It takes each session's lock. */
void hw_publish_region(struct hw_agent *agent, struct hw_region *region);
/* Handles HW_FRAME_SUBSCRIBE, with the session's lock: sends all named regions so far. */
void hw_publish_on_subscribe(struct hw_session *session);
/* Sends a region if it is published, and the peer has subscribed and reaches it. Needs its lock. */
void hw_publish_to(struct hw_session *session, const struct hw_region_ref *ref);
/* Calls hw_publish_to() for each region, in the order of the ids. Needs the session's lock. */
void hw_publish_all(struct hw_session *session);

#endif
