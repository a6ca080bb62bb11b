/* Carries out the commands that kernels put into the queue for one peer. */
#ifndef HW_TEAM_QUEUE_H
#define HW_TEAM_QUEUE_H

#include "plugin/core/team/team.h"

/*
 * For the team's thread: posts the new commands, and moves the earlier ones on. It never waits. The
 * caller holds no session's lock. Returns true if any is under way.
 */
bool hw_member_step(struct hw_team *team, struct hw_member *member);

/* Fails the peer for good, with `status` and hw_error(). Takes the session's lock. */
void hw_member_fail(struct hw_member *member, int status);

/*
 * Cancels and frees the transfers to that peer, once the team's thread has ended. The caller holds
 * no session's lock. After HAUL_EBUSY, repeat it.
 */
int hw_member_cancel(struct hw_member *member);

#endif
