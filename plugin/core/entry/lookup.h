/* Waits for the published regions of a peer. */
#ifndef HW_ENTRY_LOOKUP_H
#define HW_ENTRY_LOOKUP_H

#include "plugin/core/state/session.h"

/*
 * Does peer_sync(): asks for the peer's published regions if `*request` is 0, and waits for the
 * answer. The caller holds no session's lock. After HAUL_PENDING, repeat it with the same
 * `*request`.
 */
int hw_lookup_refresh(struct hw_session *session, uint64_t *request, int64_t timeout_ns);

/*
 * Does peer_metadata(): stores the length of the metadata of the peer's region `id`, and copies it
 * unless `buffer` is NULL. Returns HAUL_OK, HAUL_ENOTFOUND or HAUL_ESPACE.
 */
int hw_lookup_metadata(struct hw_session *session, uint64_t id, void *buffer, size_t *length);

/*
 * Waits for the published regions of a peer that was just connected. The caller holds no session's
 * lock. Returns HAUL_ETIMEDOUT after the timeout.
 */
int hw_lookup_sync(struct hw_session *session, int64_t timeout_ns);

/*
 * Subscribes, and waits until the peer has published a region of that name. The caller holds no
 * session's lock. Returns HAUL_ENOTFOUND after the timeout.
 */
int hw_lookup_region(struct hw_session *session, const char *name, int64_t timeout_ns,
                     struct haul_region_info *info);

#endif
