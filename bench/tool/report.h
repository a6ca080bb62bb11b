/* The output: a table or JSON lines, and a progress line on stderr. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <math.h>

#include "bench/tool/flags.h"

struct figure {
    const char *name;
    double value; /* NAN if it was not measured */
    int decimals;
    enum { EVERYWHERE, JSON_ONLY } shown;
};

struct result {
    const char *path, *why;
    const char *baseline; /* NULL if none was measured */
    uint64_t bad_bytes;
    const struct figure *figures;
    size_t figure_count;
    const char *growth_case; /* NULL in the other modes; the table shows it in place of the shape */
};

/* Prints one result, in the table or as a line of JSON. */
void report(const struct result *result);
/* Names the shape that runs now, for report_progress(). */
void progress_start(struct shape shape);
/* Shows the shape, its stage and the time so far on stderr, unless it has just done so. */
void report_progress(const char *stage);

#endif
