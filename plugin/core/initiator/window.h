/*
 * Measures a staged lane's rate and round trip, to tell how many bytes must be in flight to keep it
 * full. It works as TCP's BBR does: the rate is the highest of late, and the round trip the lowest.
 *
 * Both come from the target's answers. The kernel's figures would not do, since they end at the
 * first proxy. The caller holds the session's lock.
 */
#ifndef HW_INITIATOR_WINDOW_H
#define HW_INITIATOR_WINDOW_H

#include <stdbool.h>

#include "plugin/base/util.h"

/* The most that hw_window_bytes() returns. */
#define HW_WINDOW_MAX (1024 * HW_MIB)

/* It starts as zeros, or with a guess of the round trip. Arrays hold this period, and the last. */
struct hw_window {
    uint64_t in_flight;
    uint64_t answered; /* bytes since the start */
    int64_t round_trip_ns;
    double rates[2]; /* the highest, in bytes a nanosecond */
    int64_t rate_period_began;
    int64_t least_latencies[2]; /* without the time that the bytes themselves took */
    int64_t latency_period_began;
};

/* What the window must remember of one batch. */
struct hw_window_stamp {
    int64_t sent_at;
    uint64_t answered; /* the window's at that time */
    bool first;        /* nothing else was in flight */
};

/* Counts a batch as in flight, and returns the stamp to keep with it. */
struct hw_window_stamp hw_window_send(struct hw_window *window, uint64_t bytes, int64_t now);

/* Learns from a batch that the target has carried out, while `pipes` pipes were in use. */
void hw_window_measure(struct hw_window *window, const struct hw_window_stamp *stamp,
                       uint64_t bytes, unsigned pipes, int64_t now);

/* Counts a batch as no longer in flight, whether or not it succeeded. */
static inline void hw_window_end(struct hw_window *window, uint64_t bytes)
{
    window->in_flight -= bytes;
}

/* Returns the bandwidth-delay product: the bytes that the path carries in one round trip. */
uint64_t hw_window_path_bytes(const struct hw_window *window);

/*
 * Returns how many bytes should be in flight. That is more than the path holds, so that a higher
 * rate can show itself. With `paced`, fewer of them queue.
 */
uint64_t hw_window_bytes(const struct hw_window *window, bool paced);

#endif
