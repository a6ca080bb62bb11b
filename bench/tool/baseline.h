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
/* Runs and times one lap of rounds, with that share of the time budget. */
void baseline_lap(struct baseline *baseline, double share);
/* Returns the median seconds of a round, or NAN. */
double baseline_close(struct baseline *baseline);
/* Returns the baseline's name in the output, or NULL for BASELINE_NONE. */
const char *baseline_name(const struct baseline *baseline);

/* Prepares the TCP baseline. Both ends call it at the same time. */
void tcp_baseline_ready(struct end *end);
/* Runs one round of the TCP baseline. Both ends call it at the same time. */
void tcp_baseline_round(const struct end *end);

#endif
