/* Notifications: their rate, and their latency beside a running transfer. */
#include <stdlib.h>
#include <string.h>

#include "bench/tool/work.h"

#define PING_SECONDS 0.001

/* Adds each round's time to `seconds`, unless that is NULL. Returns the bad bytes. */
static uint64_t send_runs(const struct end *end, uint64_t rounds, struct samples *seconds)
{
    const struct shape shape = end->job.shape;
    char *message = allocate(shape.bytes, 1);
    uint64_t position = 0;

    give_order(end, ORDER_RECEIVE, rounds);
    while (rounds--) {
        double start = now();

        for (uint64_t i = 0; i < shape.blocks; i++, position += shape.bytes) {
            pattern(message, position, shape.bytes, 0);
            send_notification(end, end->peer, message, shape.bytes);
        }
        haul->event_free(await_notification(end));
        if (seconds)
            samples_add(seconds, now() - start);
    }
    free(message);
    return control_get(end->control);
}

uint64_t mode_notify_rate(struct end *ends, struct shape shape)
{
    struct haul_peer_info peer = {.size = sizeof(peer)};
    struct samples seconds = {0};

    job_open(ends, shape);

    uint64_t bad = send_runs(ends, 1, NULL);

    for (int lap = 0; lap < lap_count(); lap++) {
        struct pace pace = {.share = 1};

        for (uint64_t count; (count = pace_next(&pace));)
            bad += send_runs(ends, count, &seconds);
    }
    must(haul->peer_info(ends->peer, &peer), "ask about the peer");

    double rounds = (double)seconds.count, round = take_median(&seconds);
    const struct figure figures[] = {
        {"messages_per_second", (double)shape.blocks / round, 1},
        {"gbps", (double)(shape.blocks * shape.bytes) / 1e9 / round, 3},
        {"round_us", round * 1e6, 2},
        {"rounds", rounds, 0, JSON_ONLY}};
    const char *path = peer.flags & HAUL_PEER_SAME_HOST ? "notify/shared" : "notify/tcp";

    report(&(struct result){path, "", NULL, bad, figures, COUNT(figures)});
    job_close(ends);
    return bad;
}

/* A ping carries the time at which it left. */
static void take_echo(const struct haul_event *event, struct samples *trips)
{
    double sent;

    if (event->message_length != sizeof(sent))
        die("an echo has the wrong length");
    memcpy(&sent, event->message, sizeof(sent));
    samples_add(trips, now() - sent);
    haul->event_free(event);
}

/* Pings leave by the clock, not after the last echo, so that a stall counts for all it delays. */
static double ping_during_transfer(const struct work *work, struct samples *trips)
{
    const struct end *end = work->end;
    size_t pings = trips->count;
    double start = now(), due = start;

    must(haul->xfer_post(work->xfer, NULL), "post the transfer");
    do {
        double time = now();

        if (time >= due) {
            send_notification(end, end->peer, &time, sizeof(time));
            pings++;
            due = time + PING_SECONDS;
        }
        const struct haul_event *echo =
            next_notification(end, flags.wait == WAIT_POLL ? 0 : (int64_t)((due - time) * 1e6));

        if (echo)
            take_echo(echo, trips);
    } while (must(haul->xfer_check(work->xfer), "finish the transfer") == HAUL_PENDING);

    double seconds = now() - start;

    while (trips->count < pings)
        take_echo(await_notification(end), trips);
    return seconds;
}

uint64_t mode_notify_latency(struct end *ends, struct shape shape)
{
    struct samples trips = {0}, seconds = {0};
    struct work work;

    work_open(&work, ends, shape);
    work_refill(&work);
    give_order(ends, ORDER_ECHO, true);
    for (int lap = 0; lap < lap_count(); lap++) {
        struct pace pace = {.share = 1};

        for (uint64_t count; (count = pace_next(&pace));)
            while (count--)
                samples_add(&seconds, ping_during_transfer(&work, &trips));
    }

    uint64_t bad = work_end_echo(&work, true);
    double pings = (double)trips.count, rounds = (double)seconds.count;
    double p99 = quantile(&trips, 0.99), most = quantile(&trips, 1);
    const struct figure figures[] = {
        {"gbps", (double)(shape.blocks * shape.bytes) / 1e9 / take_median(&seconds), 3},
        {"notify_p50_us", take_median(&trips) * 1e6, 1},
        {"notify_p99_us", p99 * 1e6, 1},
        {"notify_max_us", most * 1e6, 1},
        {"notifications", pings, 0},
        {"rounds", rounds, 0, JSON_ONLY}};

    work_report(&work, NULL, bad, figures, COUNT(figures));
    work_close(&work);
    return bad;
}
