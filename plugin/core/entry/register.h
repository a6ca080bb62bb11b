/* The program's calls on a region. The caller holds no lock for any of them. */
#ifndef HW_ENTRY_REGISTER_H
#define HW_ENTRY_REGISTER_H

#include "plugin/core/state/region.h"

/*
 * Checks the memory, adds it to the agent's table, publishes it if asked, and stores its handle.
 * Returns HAUL_OK or an error.
 */
int hw_region_register(struct hw_agent *agent, const struct haul_region_params *params,
                       haul_region_t *handle);

/*
 * Registers memory for the library's own transfers: it is in no table and no blob. The caller gets
 * a reference. Returns HAUL_OK or an error.
 */
int hw_region_register_hidden(struct hw_agent *agent, void *address, uint64_t length,
                              struct hw_region **region);

/*
 * Revokes the region for good, and retires its handle. Returns HAUL_OK once no access can land, or
 * HAUL_EBUSY after the option busy_timeout. The call can then be repeated.
 */
int hw_region_deregister(struct hw_region *region);

/*
 * Revokes the region until hw_region_resume(). Peers keep its record. Returns HAUL_OK once no
 * access can land, or HAUL_EBUSY after the option busy_timeout.
 */
int hw_region_suspend(struct hw_region *region);

/*
 * Opens a suspended region again. Fails if the suspension has not succeeded yet, or the memory at
 * its address is of another kind now.
 */
int hw_region_resume(struct hw_region *region);

/* Deregisters the regions that the program has not, when the agent has no sessions left. */
void hw_regions_retire(struct hw_agent *agent);

#endif
