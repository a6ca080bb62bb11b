/* Measures a staged lane's rate and round trip. */
#include "plugin/core/initiator/window.h"

/* Answers come in bursts, which would make the rate of a shorter time far too high. */
#define MIN_RATE_NS HW_MS
#define RATE_PERIOD_ROUND_TRIPS 16
#define MIN_RATE_PERIOD (100 * HW_MS)
#define LATENCY_PERIOD (5 * HW_SECOND)
/* Added to the window, for the batches that the two ends are working on. */
#define MARGIN (4 * HW_MIB)

struct hw_window_stamp hw_window_send(struct hw_window *window, uint64_t bytes, int64_t now)
{
    window->in_flight += bytes;
    return (struct hw_window_stamp){now, window->answered, window->in_flight == bytes};
}

static double rate_of(const struct hw_window *window)
{
    return window->rates[0] > window->rates[1] ? window->rates[0] : window->rates[1];
}

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/*
 * An old rate is forgotten only when much has had to queue. A program that pauses, or sends little,
 * says nothing about the path, and its next large transfer starts at full speed.
 */
static void measure_rate(struct hw_window *window, uint64_t bytes, int64_t latency, int64_t now)
{
    double rate = (double)bytes / (double)hw_max(latency, MIN_RATE_NS);
    int64_t period =
        (int64_t)hw_max(RATE_PERIOD_ROUND_TRIPS * window->round_trip_ns, MIN_RATE_PERIOD);
    bool queued = bytes >= MARGIN && latency > 2 * window->round_trip_ns;

    if (queued && now - window->rate_period_began > period) {
        window->rate_period_began = now;
        window->rates[1] = window->rates[0];
        window->rates[0] = 0;
    }
    if (rate > window->rates[0])
        window->rates[0] = rate;
}

/*
 * The round trip rises only if all batches of two periods took longer, as after a change of route.
 * Each period begins with a batch that had no queue before it. Otherwise the lane's own queue would
 * count as distance, and make itself ever longer.
 */
static void measure_round_trip(struct hw_window *window, bool first, int64_t latency,
                               int64_t transmission, int64_t now)
{
    int64_t *latencies = window->least_latencies;

    if (first && now - window->latency_period_began > LATENCY_PERIOD) {
        if (least(latencies[0], latencies[1]) > window->round_trip_ns)
            window->round_trip_ns = least(latencies[0], latencies[1]);
        window->latency_period_began = now;
        latencies[1] = latencies[0];
        latencies[0] = INT64_MAX;
    }
    latencies[0] = least(latencies[0], latency - transmission);
    window->round_trip_ns = window->round_trip_ns ? least(window->round_trip_ns, latency) : latency;
}

void hw_window_measure(struct hw_window *window, const struct hw_window_stamp *stamp,
                       uint64_t bytes, unsigned pipes, int64_t now)
{
    int64_t latency = (int64_t)hw_max(now - stamp->sent_at, 1);

    window->answered += bytes;
    measure_rate(window, window->answered - stamp->answered, latency, now);
    measure_round_trip(window, stamp->first, latency,
                       (int64_t)((double)(bytes * pipes) / rate_of(window)), now);
}

uint64_t hw_window_path_bytes(const struct hw_window *window)
{
    return (uint64_t)(rate_of(window) * (double)window->round_trip_ns);
}

uint64_t hw_window_bytes(const struct hw_window *window, bool paced)
{
    uint64_t path = hw_window_path_bytes(window);

    return hw_min(paced ? path + path / 2 : 2 * path + MARGIN, HW_WINDOW_MAX);
}
