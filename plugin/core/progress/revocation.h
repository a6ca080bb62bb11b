/* Carries out revocations. state/revocation.h describes their steps. */
#ifndef HW_PROGRESS_REVOCATION_H
#define HW_PROGRESS_REVOCATION_H

#include "plugin/core/state/agent.h"

/*
 * Tries a revocation, and drives progress, until it is complete. The caller has closed what it
 * revokes, and holds no session's lock. Returns HAUL_OK, or after `timeout_ns` HAUL_EBUSY with a
 * message that names what is in the way.
 */
int hw_revocation_wait(struct hw_agent *agent, struct hw_revocation *revocation,
                       int64_t timeout_ns);

/* The hw_poll_fn that tries the deferred revocations. Returns true if one completed. */
bool hw_revocations_poll(struct hw_agent *agent, int64_t now, int64_t *due);

/* Drops the deferred revocations. The loop has stopped, and no region or lease is left. */
void hw_revocations_stop(struct hw_agent *agent);

#endif
