/* What a process holds, from /proc. A `pid` of 0 is this process. */
#ifndef RIG_USAGE_H
#define RIG_USAGE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct usage {
    int64_t resident; /* bytes of anonymous and shared memory */
    int64_t descriptors;
    int64_t mappings;
    int64_t threads;
};

/* Returns a process's resident memory, threads, descriptors and mappings. */
struct usage usage_of(pid_t pid);
/* The share of one core that it uses in the next `us` microseconds. */
double usage_cpu(pid_t pid, int64_t us);
/* Under a sanitizer, whose own memory and mappings would drown the library's. */
bool usage_is_inflated(void);
/* Returns whether this program runs under ThreadSanitizer. */
bool usage_has_tsan(void);

#endif
