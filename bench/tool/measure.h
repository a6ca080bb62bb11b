/* Medians, and the time budget of a shape. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "bench/tool/report.h"

struct samples {
    double *values;
    size_t count, room;
};

/* Appends one value. */
void samples_add(struct samples *samples, double value);
/* By nearest rank; NAN without samples. */
double quantile(struct samples *samples, double fraction);
/* Returns the median, and frees the samples. */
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

/* The memory that this process has in use. */
double resident_bytes(void);

#endif
