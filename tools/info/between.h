/* The checks between two machines: each engine, each rail of either, and each GPU. */
#ifndef INFO_BETWEEN_H
#define INFO_BETWEEN_H

#include "tools/info/plan.h"

#define BETWEEN_SECTION "trial"

struct machines {
    const struct facts *near;
    const struct facts *far; /* the server's answer to `start` */
    const char *address;     /* the server's */
    bool share_memory;       /* the link does */
};

/* Adds the checks of that section, after host_plan(). Returns the first, which is `auto`. */
struct check *between_plan(struct plan *plan, const struct machines *machines);

#endif
