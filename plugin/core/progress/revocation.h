/* One revocation, which is tried on every session until all are clear. */
#ifndef HW_PROGRESS_REVOCATION_H
#define HW_PROGRESS_REVOCATION_H

#include "plugin/core/state/region.h"

/* A peer that leaves the gate wakes nobody, so a sweep is repeated this often. */
#define HW_REVOCATION_POLL_INTERVAL (200 * HW_US)

struct hw_revocation {
    struct hw_agent *agent;
    struct hw_region *region; /* a closed one; or NULL, for all that `peer_id` can reach */
    uint64_t peer_id;         /* or 0, for every peer whose blob is revoked */
    bool started;
    char blocker[HAUL_MAX_NAME + 1]; /* a peer that is not clear yet, for the message */
};

/* Goes through the sessions once, and waits for none. `arg` is the sweep. */
bool hw_revocation_done(void *arg);

#endif
