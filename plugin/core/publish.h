/* Named regions: a target tells the peers that subscribed. Withdrawals travel as revocations. */
#ifndef HW_PUBLISH_H
#define HW_PUBLISH_H

#include "plugin/core/region.h"
#include "plugin/core/session.h"

void hw_publish_region(struct hw_agent *agent, struct hw_region *region);
/* Subscribes, and waits until what the peer has published so far is here. */
int hw_publish_sync(struct hw_session *session, int64_t timeout_ns);
int hw_publish_lookup(struct hw_session *session, const char *name, int64_t timeout_ns,
                      struct haul_region_info *info);

void hw_publish_on_subscribe(struct hw_session *session);
void hw_publish_on_synced(struct hw_session *session);
void hw_publish_on_region(struct hw_session *session, struct hw_reader *in);

#endif
