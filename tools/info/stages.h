/*
 * An initiator's part in the three stages of a check. An order has the notes `stage` and `check`,
 * which is a number, and:
 *
 *   connect    `address` or `blob`, and `flags` for the transfers
 *   verify     `busy`, if either end has a GPU; `interface`, if TCP must have used that one
 *   speed      `seconds`; `device_copy`, to time the driver's copy too
 *
 * It reports its notes to the parent after each step. The last report has the note `done`.
 */
#ifndef INFO_STAGES_H
#define INFO_STAGES_H

#include "tools/info/way.h"

/* Carries the order out, with this process's agent and memory. */
void stage_run(struct target *own, const struct facts *order);

#endif
