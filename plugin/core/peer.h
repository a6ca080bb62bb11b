/* Loading, finding and removing peers. */
#ifndef HW_PEER_H
#define HW_PEER_H

#include "plugin/core/session.h"

/* These two give the caller a reference. */
int hw_peer_load(struct hw_agent *agent, const void *blob, size_t length,
                 struct hw_session **session);
int hw_peer_connect(struct hw_agent *agent, const char *address, int64_t timeout_ns,
                    struct hw_session **session);

int hw_peer_unload(struct hw_session *session, const void *blob, size_t length);
int hw_peer_remove(struct hw_session *session);
void hw_peer_describe(struct hw_session *session, struct haul_peer_info *info);

#endif
