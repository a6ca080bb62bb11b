/* Loading, describing and removing peers. The caller holds no lock for any of this. */
#ifndef HW_ENTRY_PEER_H
#define HW_ENTRY_PEER_H

#include "plugin/core/state/session.h"

/*
 * Does peer_load(): adds the blob's regions, starts to connect if need be, and stores the peer's
 * handle. It does not wait for the link. Returns HAUL_OK or an error.
 */
int hw_peer_load(struct hw_agent *agent, const void *blob, size_t length, haul_peer_t *peer);

/*
 * Does peer_connect(): fetches the blob of the agent that listens at `address`, loads it, and waits
 * for its published regions. Returns HAUL_OK or an error.
 */
int hw_peer_connect(struct hw_agent *agent, const char *address, int64_t timeout_ns,
                    haul_peer_t *peer);

/*
 * Does the first half of a load: finds or makes the session, adds the blob's regions, and dials.
 * After HAUL_OK, pass `*out` to hw_peer_finish_load().
 */
int hw_peer_open(struct hw_agent *agent, const void *data, size_t length, struct hw_session **out);

/*
 * Does the second half of a load, and drops the reference. If `status` is HAUL_OK it stores the
 * handle. Otherwise it removes a session whose handle the program never got. Returns `status`.
 */
int hw_peer_finish_load(struct hw_session *session, int status, haul_peer_t *peer);

/*
 * Forgets the peer's regions that the blob lists. Returns HAUL_EBLOB if it is damaged, or of
 * another agent.
 */
int hw_peer_unload(struct hw_session *session, const void *data, size_t length);

/*
 * Cancels the session's transfers, disconnects, and makes its handle stale. After HAUL_EBUSY or
 * HAUL_ELOST the call can be repeated.
 */
int hw_peer_remove(struct hw_session *session);

/* Retires the handles whose removal was busy and was never repeated, when the agent ends. */
void hw_peers_retire(struct hw_agent *agent);

/* Fills in what peer_info() reports. Takes the session's lock. */
void hw_peer_describe(struct hw_session *session, struct haul_peer_info *info);

#endif
