/* Loading, describing and removing peers. Call these without a session's lock. */
#ifndef HW_ENTRY_PEER_H
#define HW_ENTRY_PEER_H

#include "plugin/core/state/session.h"

int hw_peer_load(struct hw_agent *agent, const void *blob, size_t length, haul_peer_t *peer);
int hw_peer_connect(struct hw_agent *agent, const char *address, int64_t timeout_ns,
                    haul_peer_t *peer);
/* The first half of a load: finds or makes the session, adds the blob's regions, and dials. */
int hw_peer_open(struct hw_agent *agent, const void *data, size_t length, struct hw_session **out);
/*
 * The second half, which takes over the reference. If `status` is HAUL_OK it gives the program the
 * handle. Otherwise it removes a session whose handle the program never got. Returns `status`.
 */
int hw_peer_finish_load(struct hw_session *session, int status, haul_peer_t *peer);

int hw_peer_unload(struct hw_session *session, const void *data, size_t length);
int hw_peer_remove(struct hw_session *session);
/* For an agent that ends: drops the handles whose removal was busy and was never repeated. */
void hw_peers_retire(struct hw_agent *agent);
void hw_peer_describe(struct hw_session *session, struct haul_peer_info *info);

#endif
