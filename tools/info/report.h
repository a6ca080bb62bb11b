/* Prints a test's results, as a table with the findings below it, or as JSON. */
#ifndef INFO_REPORT_H
#define INFO_REPORT_H

#include "tools/info/facts.h"
#include "tools/info/print.h"

/*
 * Ends a test that began at `start`: waits for the killed workers, prints the results with a
 * summary, and frees them. Returns whether every check has passed or was skipped.
 * `one_machine` says that both ends of --peer are on the same machine.
 */
bool report(struct printer *printer, struct facts *results, double start, bool one_machine);

#endif
