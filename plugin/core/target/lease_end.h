/* Sees closed leases to their end. Hold no session's lock. */
#ifndef HW_TARGET_LEASE_END_H
#define HW_TARGET_LEASE_END_H

#include "plugin/core/state/session.h"

/*
 * Shuts the holders out of a closed lease, and ends it if all have left. Repeat it until it is
 * true. Until then `*session` is one that has not, or NULL if memory was short.
 */
bool hw_lease_try_to_end(struct hw_agent *agent, struct hw_lease *lease,
                         const struct hw_session **session);
/* For the loop, when leases are due: ends those that expired or were busy. True if one ended. */
bool hw_leases_progress(struct hw_agent *agent, int64_t now);

#endif
