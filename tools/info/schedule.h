/* Runs checks within a deadline, as many at a time as does no harm. */
#ifndef INFO_SCHEDULE_H
#define INFO_SCHEDULE_H

#include "tools/info/plan.h"

/* Takes the checks of that section through their stages. Their endpoints have been started. */
void schedule_run(const struct plan *plan, const char *section, double end);

#endif
