/*
 * The gate, which stops a peer on this host from touching memory that it has mapped.
 *
 * A revocation raises the session's epoch and is sent to the initiator, which stops the transfers
 * concerned and acknowledges. A frozen initiator would never do so. The target need not wait for it
 * where something else stops the access: its own checks for staged transfers, the NIC between
 * hosts, and on one host the gate.
 *
 * The gate is two words in the link's shared memory. For each direct batch the initiator raises
 * `inside` and then reads `epoch`, and goes on only if that is the last epoch that it has acted on.
 * The target raises `epoch` and then reads `inside`. All four accesses are sequentially consistent,
 * so at least one side sees the other's store: either the initiator turns back, or the target sees
 * it inside and waits. A peer that is frozen outside a batch therefore holds nothing up, and can
 * land nothing when it wakes.
 */
#ifndef HW_CHANNEL_HOST_GUARD_H
#define HW_CHANNEL_HOST_GUARD_H

#include "notify/link.h"

/* False if there is a revocation after `epoch`. The batch must then wait until that has arrived. */
static inline bool hw_host_guard_enter(struct nt_host_guard *guard, uint32_t epoch)
{
    guard->inside++;
    if (guard->epoch == epoch)
        return true;
    guard->inside--;
    return false;
}

static inline void hw_host_guard_leave(struct nt_host_guard *guard)
{
    guard->inside--;
}

#endif
