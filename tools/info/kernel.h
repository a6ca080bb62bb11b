/* What the test's kernels share with the host. The simulated driver includes this too. */
#ifndef INFO_KERNEL_H
#define INFO_KERNEL_H

#include "tools/info/pattern.h"

#define WATCH_KERNEL "info_watch"
#define BUSY_KERNEL "info_busy"
/* So few that the library's own kernels find room beside them. */
#define WATCH_BLOCKS 16
#define KERNEL_THREADS 256

/* In pinned host memory. It is zeroed before each launch. */
struct kernel_board {
    uint64_t go; /* the host sets it to 1: a notification has come, or the busy kernel is to end */
    uint64_t started[WATCH_BLOCKS];
    uint64_t wrong;   /* one more than the index of some wrong word */
    uint64_t gave_up; /* the trigger did not reach its value in time */
};

/*
 * The watch kernel waits until the word at `trigger` reaches `value`, and then compares `data` with
 * the pattern. Each block of the busy kernel rewrites `data` for `nanoseconds`.
 */
struct kernel_args {
    uint64_t board;
    uint64_t data;
    uint64_t words;
    uint64_t nanoseconds;
    uint64_t seed;
    uint64_t trigger;
    uint64_t value;
};

#endif
