/* Creates and destroys an agent. */
#ifndef HW_ENTRY_LIFECYCLE_H
#define HW_ENTRY_LIFECYCLE_H

#include "plugin/core/state/agent.h"

/*
 * Makes and starts an agent. The caller gets a reference, beside the one that the handle holds.
 * Returns HAUL_OK or an error.
 */
int hw_agent_create(const struct haul_agent_params *params, struct hw_agent **out);

/* The type of hw_teams_close(), which lies in the layer above and so is passed in. */
typedef int (*hw_close_teams_fn)(struct hw_agent *agent);

/*
 * Disconnects all peers, releases all that the agent owns, and retires its handle. Takes the
 * destroy lock. After HAUL_EBUSY or HAUL_ELOST the agent takes no new work, and the call can be
 * repeated.
 */
int hw_agent_destroy(struct hw_agent *agent, hw_close_teams_fn close_teams);

#endif
