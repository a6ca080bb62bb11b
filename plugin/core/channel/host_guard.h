/*
 * The host guard, which stops a peer on this host from touching memory that it has mapped.
 *
 * A revocation raises the session's epoch and is sent to the initiator, which stops the transfers
 * concerned and acknowledges. A frozen initiator would never do so. The target need not wait for it
 * where something else stops the access: its own checks for staged transfers, the NIC between
 * hosts, and on one host the guard.
 *
 * The guard is two words in the link's shared memory. For each direct batch the initiator raises
 * `inside` and then reads `epoch`, and goes on only if that is the last epoch that it has acted on.
 * The target raises `epoch` and then reads `inside`. All four accesses are sequentially consistent,
 * so at least one side sees the other's store: either the initiator turns back, or the target sees
 * it inside and waits. A peer that is frozen outside a batch therefore holds nothing up, and can
 * land nothing when it wakes.
 *
 * The device guard of plugin/gpu is the same protocol in GPU memory. There a team's kernels raise
 * the count, and their own process stores the word that turns them back.
 */
#ifndef HW_CHANNEL_HOST_GUARD_H
#define HW_CHANNEL_HOST_GUARD_H

#include "notify/link.h"

/*
 * For the initiator: enters the guard before a direct access. `epoch` is the last that it has acted
 * on. Returns false if there is a later revocation, for whose frame the access must wait.
 */
static inline bool hw_host_guard_enter(struct nt_host_guard *guard, uint32_t epoch)
{
    guard->inside++;
    if (guard->epoch == epoch)
        return true;
    guard->inside--;
    return false;
}

/* For the initiator: leaves the guard, once the access that entered it has ended. */
static inline void hw_host_guard_leave(struct nt_host_guard *guard)
{
    guard->inside--;
}

#endif
