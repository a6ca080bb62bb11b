/* The baseline: the same work without Haulway. Flags and output fields call it the limit. */
#ifndef BENCH_BASELINE_H
#define BENCH_BASELINE_H

#include "bench/tool/measure.h"
#include "bench/tool/work.h"

struct baseline {
    enum { BASELINE_NONE, BASELINE_MEMCPY, BASELINE_TCP, BASELINE_GPU } kind;
    const struct work *work;
    struct pool near, far; /* in this process; `far` stands for the target's memory */
    struct samples seconds;
};

/* Chooses the baseline that fits the path, and warms it up. */
void baseline_open(struct baseline *baseline, const struct work *work, const char *path);
void baseline_lap(struct baseline *baseline, double share);
/* Returns the median seconds of a round, or NAN. */
double baseline_close(struct baseline *baseline);
/* NULL for LIMIT_NONE. */
const char *baseline_name(const struct baseline *baseline);

/* Both ends call these at the same time: the first to prepare, the second for each round. */
void tcp_baseline_ready(struct end *end);
void tcp_baseline_round(const struct end *end);

#endif
