/*
 * A program may unmap virtual GPU memory and map other memory in its place, with no word to us. A
 * peer's mapping and a NIC's registration then still reach the old memory, and keep it alive. So
 * the loop watches each such region that it has handed out. When its memory has changed, the region
 * is paused until all have let go, as if the program had suspended and resumed it.
 *
 * That frees the memory, but comes too late for a transfer: each asks the owner while its data
 * moves, and ends only with the answer. See initiator/remap_check.h.
 */
#ifndef HW_PROGRESS_REMAP_H
#define HW_PROGRESS_REMAP_H

#include "plugin/core/state/agent.h"

/* These two need the loop's pass lock. The second says how long the first can wait. */
void hw_remaps_progress(struct hw_agent *agent, int64_t now);
int64_t hw_remaps_next_timeout(struct hw_agent *agent, int64_t now);
/* Once the loop has stopped. */
void hw_remaps_stop(struct hw_agent *agent);

#endif
