/* Waits for the published regions of a peer. Call these without a session's lock. */
#ifndef HW_ENTRY_LOOKUP_H
#define HW_ENTRY_LOOKUP_H

#include "plugin/core/state/session.h"

/* Does peer_sync(): asks for the peer's published regions, and waits for the answer. */
int hw_lookup_refresh(struct hw_session *session, uint64_t *request, int64_t timeout_ns);
/* Does peer_metadata(): copies the metadata of the peer's region `id`. */
int hw_lookup_metadata(struct hw_session *session, uint64_t id, void *buffer, size_t *length);
/* Waits for the published regions of a peer that was just connected, or fails with HAUL_ETIMEDOUT.
 */
int hw_lookup_sync(struct hw_session *session, int64_t timeout_ns);
/* Subscribes, and waits until the peer has published a region of that name. */
int hw_lookup_region(struct hw_session *session, const char *name, int64_t timeout_ns,
                     struct haul_region_info *info);

#endif
