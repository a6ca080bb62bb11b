/*
 * A GPU copies thousands of small pages in the time that a CPU takes to look at their numbers one
 * by one, so this loop is written for the compiler to turn into vector code.
 */
#include "plugin/core/initiator/page_survey.h"

/* At -O2, GCC does that only to a loop whose length it knows to be such a multiple. */
#define GROUP UINT64_C(16)
#define INLINE static inline __attribute__((always_inline))

INLINE uint32_t lower(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

INLINE uint32_t higher(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* Adds the `count` pages after the first. */
INLINE struct hw_page_stats extend(struct hw_page_stats so_far, const uint32_t *local,
                                   const uint32_t *remote, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        uint32_t ours = local[i + 1];
        uint32_t theirs = remote[i + 1];

        so_far.lowest[0] = lower(so_far.lowest[0], ours);
        so_far.highest[0] = higher(so_far.highest[0], ours);
        so_far.lowest[1] = lower(so_far.lowest[1], theirs);
        so_far.highest[1] = higher(so_far.highest[1], theirs);
        so_far.joins +=
            (ours - local[i] == 1) & (theirs - remote[i] == 1) & (ours != 0) & (theirs != 0);
    }
    return so_far;
}

INLINE struct hw_page_stats stats(const uint32_t *local, const uint32_t *remote, uint64_t count)
{
    struct hw_page_stats first = {{local[0], remote[0]}, {local[0], remote[0]}, 0};
    uint64_t whole = (count - 1) & ~(GROUP - 1);

    return extend(extend(first, local, remote, whole), local + whole, remote + whole,
                  count - 1 - whole);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static struct hw_page_stats
scan_avx2(const uint32_t *local, const uint32_t *remote, uint64_t count)
{
    return stats(local, remote, count);
}
#endif

struct hw_page_stats hw_scan_pages(const uint32_t *local, const uint32_t *remote, uint64_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return scan_avx2(local, remote, count);
#endif
    return stats(local, remote, count);
}
