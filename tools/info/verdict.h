/* Judges checks, and gives each failure its remedy. */
#ifndef INFO_VERDICT_H
#define INFO_VERDICT_H

#include "tools/info/plan.h"

/* Completes the notes of the section's checks, which have been run, and adds them to `results`. */
void verdicts_add(const struct plan *plan, const char *section, struct facts *results);

#endif
