/* Makes what a team consists of, and takes it apart. */
#ifndef HW_TEAM_SETUP_H
#define HW_TEAM_SETUP_H

#include "plugin/core/team/team.h"

/* The team is zeroed but for its agent. After a failure it must be taken apart too. */
int hw_team_set_up(struct hw_team *team, const struct haul_team_params *params);
/* Stops all access, and gives the GPU's memory back. After HAUL_EBUSY, repeat it. */
int hw_team_stop(struct hw_team *team);
void hw_team_free(struct hw_team *team);

#endif
