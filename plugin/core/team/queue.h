/* Carries out the commands in one peer's queue. Call these without a session's lock. */
#ifndef HW_TEAM_QUEUE_H
#define HW_TEAM_QUEUE_H

#include "plugin/core/team/team.h"

/* Takes new commands and moves the earlier ones on. It never waits. True if any is under way. */
bool hw_member_step(struct hw_team *team, struct hw_member *member);
/* Fails the peer for good, with `status` and hw_error(). */
void hw_member_fail(struct hw_member *member, int status);
/* Stops its transfers, while the team has no thread. After HAUL_EBUSY, repeat it. */
int hw_member_cancel(struct hw_member *member);

#endif
