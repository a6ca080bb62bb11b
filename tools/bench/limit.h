/* The same work without Haulway. */
#ifndef BENCH_LIMIT_H
#define BENCH_LIMIT_H

#include "tools/bench/measure.h"
#include "tools/bench/work.h"

struct limit {
    enum { LIMIT_NONE, LIMIT_MEMCPY, LIMIT_TCP, LIMIT_GPU } kind;
    const struct work *work;
    struct pool near, far; /* in this process; `far` stands for the target's memory */
    struct samples seconds;
};

/* Chooses the limit that fits the path, and warms it up. */
void limit_open(struct limit *limit, const struct work *work, const char *path);
void limit_lap(struct limit *limit, double share);
/* Returns the median seconds of a round, or NAN. */
double limit_close(struct limit *limit);
/* NULL for LIMIT_NONE. */
const char *limit_name(const struct limit *limit);

/* Both ends call these. */
void tcp_limit_ready(struct end *end);
void tcp_limit_round(const struct end *end);

#endif
