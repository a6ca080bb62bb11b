/* Makes what a team consists of, and takes it apart. */
#ifndef HW_TEAM_SETUP_H
#define HW_TEAM_SETUP_H

#include "plugin/core/team/team.h"

/*
 * Checks the description, lays the queues out, and finds a path to each span of each peer. The team
 * is zeroed but for its agent, and the caller holds its lock. After a failure it must still be
 * stopped and freed.
 */
int hw_team_set_up(struct hw_team *team, const struct haul_team_params *params);

/*
 * Revokes all of the team's accesses, and gives the GPU's memory back. The caller holds the team's
 * lock. After HAUL_EBUSY, repeat it.
 */
int hw_team_stop(struct hw_team *team);

/* Frees a stopped team, and drops its references to regions and sessions. */
void hw_team_free(struct hw_team *team);

#endif
