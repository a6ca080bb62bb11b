/* Times bursts of transfers until their rate has settled. */
#include "tools/info/speed.h"

#include <inttypes.h>

#include "tools/info/content.h"

/* A burst of transfers grows until it lasts this long, and this many round trips more. */
#define BURST_SECONDS 0.1
#define BURST_ROUND_TRIPS 4
/* A burst is several transfers of the same memory on a longer path, or if one is over this soon. */
#define SHORT_SECONDS 0.002
/*
 * The rate has settled once it has not risen for this many bytes and the least time, in which
 * clocks rise and queue pairs connect, or for the most.
 */
#define SETTLED_BYTES ((uint64_t)128 << 20)
#define SETTLED_LEAST 0.02
#define SETTLED_MOST 0.6
#define LONGEST_SECONDS 10

struct burst {
    struct way *way;
    uint32_t op;
    uint64_t bytes;
    haul_xfer_t xfers[MAX_TRANSFERS];
    size_t count;
};

static void release(struct burst *burst)
{
    while (burst->count)
        haul->xfer_release(burst->xfers[--burst->count]);
}

/* Moves the burst's bytes at once. Returns the seconds that it took, or 0 if it failed. */
static double move(struct burst *burst)
{
    struct way *way = burst->way;
    uint64_t each = burst->bytes < TARGET_BYTES ? burst->bytes : TARGET_BYTES;

    for (; burst->count < burst->bytes / each; burst->count++)
        if (!way_prepare(way, way_range(way, burst->op, 0, each), &burst->xfers[burst->count]))
            return 0;

    double start = now();

    for (size_t i = 0; i < burst->count; i++)
        if (!way_call(way, haul->xfer_post(burst->xfers[i], NULL)))
            return 0;
    for (size_t i = 0; i < burst->count; i++)
        if (!way_wait(way, burst->xfers[i], i ? 0 : burst->op))
            return 0;
    return now() - start;
}

/* The least of several, in seconds; or 0 if a transfer failed. */
static double measure_round_trip(struct way *way, double deadline)
{
    struct burst burst = {way, HAUL_READ, 8};
    double least = move(&burst), start = now();

    for (int round = 0; least && now() < deadline && (round < 3 || now() - start < 0.01); round++) {
        double took = move(&burst);

        least = took < least ? took : least;
    }
    release(&burst);
    return least;
}

static bool has_settled(unsigned bursts, double bytes, double seconds)
{
    return bursts > 2 &&
           ((bytes > SETTLED_BYTES && seconds > SETTLED_LEAST) || seconds > SETTLED_MOST);
}

/*
 * TCP and the library take a while to find a path's rate, so this repeats bursts until the rate
 * stops rising. A slow network gets smaller ones. Returns GB/s, or 0 if a transfer failed.
 */
static double measure_rate(struct burst *burst, double round_trip, double deadline)
{
    double best = 0, bytes = 0, seconds = 0;

    for (unsigned bursts = 1;; bursts++) {
        double size = (double)burst->bytes;
        double took = move(burst);

        if (!took)
            return 0;

        /* One round trip passes before the first answer, and is no part of the rate. */
        double flowing = took > 2 * round_trip ? took - round_trip : took / 2;
        bool several = round_trip > SHORT_SECONDS || took < SHORT_SECONDS * size / TARGET_BYTES;
        /* A read must not grow past what the writes have filled. */
        bool grows = burst->bytes < (several ? MAX_TRANSFERS : 1) * TARGET_BYTES &&
                     took < BURST_SECONDS + BURST_ROUND_TRIPS * round_trip &&
                     (burst->op == HAUL_WRITE || burst->bytes >= TARGET_BYTES);

        if (grows || size / flowing > 1.1 * best) {
            best = size / flowing;
            bytes = seconds = 0;
            bursts = 1;
        }
        bytes += size;
        seconds += flowing;
        if (now() > deadline || has_settled(bursts, bytes, seconds))
            return bytes / seconds * 1e-9;
        if (grows) {
            release(burst);
            burst->bytes *= 4;
        }
    }
}

bool speed_measure(struct way *way, double seconds)
{
    const struct pool *pool = &way->own->pool;
    double each = seconds / 2 < LONGEST_SECONDS ? seconds / 2 : LONGEST_SECONDS;
    double round_trip = measure_round_trip(way, now() + each / 4);
    struct burst burst = {way, HAUL_WRITE, 2 * LARGE_BLOCK};
    uint64_t seed = content_seed();

    content_fill(pool, 0, TARGET_BYTES, seed);

    double write_gbps = round_trip ? measure_rate(&burst, round_trip, now() + each) : 0;
    uint64_t bytes = burst.bytes < TARGET_BYTES ? burst.bytes : TARGET_BYTES;

    release(&burst);
    if (!write_gbps)
        return false;
    content_fill(pool, 0, bytes, ~seed);
    burst.op = HAUL_READ;

    double read_gbps = measure_rate(&burst, round_trip, now() + each);

    release(&burst);
    if (!read_gbps)
        return false;

    uint64_t wrong = content_compare(pool, 0, bytes, seed);

    if (wrong != ALL_RIGHT)
        return way_fail(way, "wrong bytes came back at full speed, at offset %" PRIu64, wrong);
    note_figure(&way->found, "write_gbyte_per_s", write_gbps);
    note_figure(&way->found, "read_gbyte_per_s", read_gbps);
    note_figure(&way->found, "round_trip_us", round_trip * 1e6);
    return true;
}

double speed_best(const struct facts *found)
{
    double write = noted_figure(found, "write_gbyte_per_s");
    double read = noted_figure(found, "read_gbyte_per_s");

    return write > read ? write : read;
}
