/* Clocks, medians, the time budget, and the output. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <math.h>
#include <time.h>

#include "tools/bench/flags.h"

/* Monotonic seconds. */
static inline double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

struct samples {
    double *values;
    size_t count, room;
};

void samples_add(struct samples *samples, double value);
/* By nearest rank; NAN without samples. */
double quantile(struct samples *samples, double fraction);
/* Frees the samples. */
double take_median(struct samples *samples);

/* Figures that are compared take turns in this many laps, so that the machine's drift hits all. */
int lap_count(void);

/* Yields batches of rounds, until one lap's part of `share` of the time budget is spent. */
struct pace {
    double share;
    double start;
    uint64_t done;
};

/* How many rounds to run next; 0 at the end. */
uint64_t pace_next(struct pace *pace);

struct figure {
    const char *name;
    double value; /* NAN if it was not measured */
    int decimals;
    enum { EVERYWHERE, JSON_ONLY } shown;
};

struct result {
    const char *path, *why;
    const char *limit; /* NULL if none was measured */
    uint64_t bad_bytes;
    const struct figure *figures;
    size_t figure_count;
};

void report(const struct result *result);
/* Names the shape that runs now, and its stage. Long runs show them on stderr. */
void progress_start(struct shape shape);
void progress(const char *stage);

#endif
