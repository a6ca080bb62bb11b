/* Measures a way's round trip and rates. */
#ifndef INFO_SPEED_H
#define INFO_SPEED_H

#include "tools/info/way.h"

/*
 * Takes about `seconds` at most, and checks the bytes that come back. It notes `round_trip_us`,
 * `write_gbyte_per_s` and `read_gbyte_per_s`. Returns whether it worked.
 */
bool speed_measure(struct way *way, double seconds);
/* Returns the faster of the two rates in those notes, or 0. */
double speed_best(const struct facts *found);

#endif
