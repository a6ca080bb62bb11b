/*
 * The passive end of a check: an agent with memory, which does what an initiator requests.
 *
 * A request is a notification with the notes `do` and `serial`, and as needed `bytes` and `seed`.
 * Its answer has the same `serial`, and a `reason` if it failed.
 *
 *   do            the target
 *   fill          writes the seed's pattern to the start of its memory
 *   compare       answers with `wrong`, an offset, unless its memory holds that pattern
 *   watch         starts to wait for its counter to reach the answer's `value`, or with
 *                 `notification` for the next request. It then compares at once
 *   arrived       answers as `compare` does, with what the watch has seen
 *   busy, rest    starts and ends a kernel that keeps its GPU busy
 *   offer         registers its spare memory under the answer's `name`, and opens a `lease`
 *   revoke        revokes that lease, or without `lease` deregisters the spare memory, and at once
 *                 overwrites that memory with the pattern of the offer
 *   recompare     answers as `compare` does for the spare memory
 */
#ifndef INFO_TARGET_H
#define INFO_TARGET_H

#include "tools/common/pool.h"
#include "tools/info/facts.h"

#define TARGET_REGION "haulway-info"
/* What a measurement of speed moves. The region has a counter behind that. */
#define TARGET_BYTES ((uint64_t)32 << 20)
/*
 * The most that other steps move. They use the region's first part of this size, read back into its
 * second, try the connection in the third, and leave the fourth to the busy kernel.
 */
#define SPAN_BYTES (TARGET_BYTES / 4)

struct target {
    haul_agent_t agent;
    struct pool pool;
    struct pool spare;
    haul_region_t spare_region; /* 0 unless it is registered */
    uint64_t offers;
    uint64_t lease;
    uint64_t bytes, seed; /* of the last watch or offer */
    bool awaits_signal;
    uint64_t wrong; /* what the CPU saw at the signal */
    bool gave_up;
};

/* Allocates and registers that kind of memory with the agent, or dies. */
void target_open(struct target *target, haul_agent_t agent, enum memory memory, int gpu);
/* Does the request and answers it. Returns false, and does nothing, if it is not a target's. */
bool target_obey(struct target *target, haul_peer_t peer, const struct facts *request);
/* Starts or ends a kernel that keeps the GPU busy. With host memory it does nothing. */
void target_keep_busy(const struct target *target, bool busy);

#endif
