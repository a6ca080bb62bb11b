/* The steps that many cases share. Each comment says what the argument is. */
#ifndef RIG_STEPS_H
#define RIG_STEPS_H

#include "test/faults/rig/side.h"

/* Added to a side's seed, it names bytes that only that side's host ever writes. */
#define CANARY 1

/* Prepares a transfer of the whole buffer, for this enum haul_op. */
STEP(prepare_whole);
/* Prepares one that moves the buffer over and over for minutes, for this enum haul_op. */
STEP(prepare_endless);
STEP(allow_overlapping_access); /* to the whole buffer, by the TCP engine's threads */
/* Posts it with a signal that adds 1, and the notification "done". Returns the status. */
STEP(post);
/* Waits for it to end, and returns its status. */
STEP(finish);
/* Checks that it ends with this status. */
STEP(expect_end);
/* Prepares, runs and releases a transfer of the whole buffer, for this enum haul_op. */
STEP(move_whole);
/* Checks it, which is one pass of the progress loop. Returns its status. */
STEP(progress);

/* Returns the status of xfer_cancel(). */
STEP(call_cancel);
/* Returns the status of xfer_release(). */
STEP(call_release);
/* Returns the status of region_deregister(). */
STEP(call_deregister);
/* Returns the status of peer_remove(). */
STEP(call_remove);
/* Returns the status of agent_destroy(). */
STEP(call_destroy);
/* Returns the status of peer_revoke(), for the peer with this id. */
STEP(call_revoke);
/* Repeats a call_* step while it says busy, and checks that it then succeeds. */
void insist(struct side *side, step_fn *call, int64_t arg);

/* Fills the buffer from this seed. */
STEP(fill);
/* Checks that the buffer holds this seed's pattern. */
STEP(expect_filled);
/* Checks that the buffer holds no word of this seed's pattern. */
STEP(expect_free_of);
/* Whether the buffer's last word is this seed's. It may race with a transfer. */
STEP(ends_with);
/* Frees the buffer, so that a late access to host memory crashes. */
STEP(unmap);
/* Checks that no signal and no notification has come. It drops the other events. */
STEP(expect_unannounced);
/* Waits for this notification's event, dropping those of other types. Returns its peer. */
STEP(expect_done);
/* Checks that this many signals have come, and that no event is waiting. */
STEP(expect_only);
/* Sends "done" by itself. */
STEP(say_done);
/* Checks that no event is waiting. */
STEP(expect_no_event);
/* Makes a process of root's run as the user nobody. */
STEP(become_nobody);

/* Starts an endless transfer from a loaded `initiator`, and returns once its bytes arrive. */
void start_endless(struct side *initiator, struct side *target, uint32_t op);
/* Checks that `initiator` can write to `target` and read from it. Both end as they started. */
void expect_working(struct side *initiator, struct side *target);
/*
 * Posts the writer's prepared write for the `round`th time, with that seed's bytes. Checks that
 * they arrive, and its signal and its notification exactly once.
 */
void write_round(struct side *writer, struct side *target, int round);
/* Reads the target's whole buffer, filled from the seed -`round`, and checks it. */
void read_round(struct side *reader, struct side *target, int round);
/* Long enough for a write that was wrongly left running to land. */
void linger(void);
/* Waits for an event of this type, and drops the others. Notifications must not be among them. */
const struct haul_event *await_event(haul_agent_t agent, uint32_t type);
/* Whether the configuration forces a path on which the initiator copies by itself. */
bool path_is_direct_copy(void);

#endif
