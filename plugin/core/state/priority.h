/* The priorities of posts, and a histogram of latencies for each. */
#ifndef HW_STATE_PRIORITY_H
#define HW_STATE_PRIORITY_H

#include "plugin/base/util.h"

/* A lower number goes first. */
enum hw_priority { HW_URGENT, HW_NORMAL, HW_BACKGROUND, HW_PRIORITIES };

/* Returns the priority's name, as the metrics show it. */
static inline const char *hw_priority_name(enum hw_priority priority)
{
    return priority == HW_URGENT ? "urgent" : priority == HW_NORMAL ? "normal" : "background";
}

#define HW_LATENCY_BUCKETS 14

/* Returns the longest latency that a bucket counts, in nanoseconds. */
static inline uint64_t hw_latency_bound(unsigned bucket)
{
    static const uint64_t bounds[HW_LATENCY_BUCKETS] = {
        10 * HW_US, 30 * HW_US,    100 * HW_US,    300 * HW_US, HW_MS,
        3 * HW_MS,  10 * HW_MS,    30 * HW_MS,     100 * HW_MS, 300 * HW_MS,
        HW_SECOND,  3 * HW_SECOND, 10 * HW_SECOND, UINT64_MAX};

    return bounds[bucket];
}

/* The latencies of the transfers that succeeded, from post to end. Each counts in one bucket. */
struct hw_latencies {
    uint64_t counts[HW_PRIORITIES][HW_LATENCY_BUCKETS];
    uint64_t sums_ns[HW_PRIORITIES];
};

/* Counts one transfer. The caller does the locking. */
static inline void hw_latencies_note(struct hw_latencies *latencies, enum hw_priority priority,
                                     uint64_t latency_ns)
{
    unsigned bucket = 0;

    while (latency_ns > hw_latency_bound(bucket))
        bucket++;
    latencies->counts[priority][bucket]++;
    latencies->sums_ns[priority] += latency_ns;
}

/* Adds the histograms of `more` to `sum`. The caller does the locking. */
static inline void hw_latencies_add(struct hw_latencies *sum, const struct hw_latencies *more)
{
    for (int priority = 0; priority < HW_PRIORITIES; priority++) {
        for (unsigned bucket = 0; bucket < HW_LATENCY_BUCKETS; bucket++)
            sum->counts[priority][bucket] += more->counts[priority][bucket];
        sum->sums_ns[priority] += more->sums_ns[priority];
    }
}

#endif
