/* The checks within one host. Each runs between two processes, as servers are. */
#ifndef INFO_HOST_H
#define INFO_HOST_H

#include "tools/info/plan.h"
#include "tools/info/print.h"

#define HOST_SECTION "host"

/*
 * Adds an endpoint for each GPU, which is public at a server, and the checks of that section. It
 * starts nothing.
 */
void host_plan(struct plan *plan, const struct facts *machine, bool serves);
/* Tests this machine alone, and prints the report. Returns whether it has passed. */
bool test_host(struct printer *printer);

#endif
