/* Chooses how many of a lane's pipes are used, from the path's size and by trial. */
#include "plugin/core/initiator/pipe_count.h"

/* Half of what a socket has in flight at Linux's default limits, so a full one leads to more. */
#define BYTES_PER_PIPE (1536 * HW_KIB)

/*
 * A new socket takes some 15 round trips to reach its rate, so adding a few at a time would take
 * seconds on a long path. A young lane therefore assumes 10 Gb/s. It opens only YOUNG_PIPES for
 * that, until answers show that the path is not slow.
 */
#define YOUNG_ROUND_TRIPS 64
#define YOUNG_BYTES_PER_NS 1.25
#define YOUNG_PIPES 8
#define YOUNG_BYTES_PER_PIPE (64 * HW_KIB)

#define LONG_ROUND_TRIP (2 * HW_MS)

/* A sample has at least this much of each. */
#define SAMPLE_BATCHES_PER_PIPE 6
#define SAMPLE_ROUND_TRIPS 12
#define SAMPLE_NS (20 * HW_MS)

/* A trial wins if its rate is above that many times the usual one. */
#define MORE_WINS 1.1
#define FEWER_WIN 0.95
/* In samples, after a trial that lost. */
#define MIN_PAUSE 16
#define MAX_PAUSE 256

/* How many the engine and the path's size ask for now. */
static unsigned needed(const struct hw_pipe_count *count, const struct hw_window *window)
{
    uint64_t path = hw_window_path_bytes(window);
    uint64_t each = hw_max(BYTES_PER_PIPE, count->lone_pipe_bytes / 2);
    uint64_t pipes = 1 + path / each;

    if (count->busy_ns < YOUNG_ROUND_TRIPS * window->round_trip_ns) {
        uint64_t assumed = (uint64_t)(YOUNG_BYTES_PER_NS * (double)window->round_trip_ns);

        pipes = hw_max(pipes,
                       hw_min(1 + assumed / (2 * each), YOUNG_PIPES + path / YOUNG_BYTES_PER_PIPE));
    }
    return (unsigned)hw_min(hw_max(pipes, count->least), count->most);
}

/*
 * When a long path loses pipes, TCP takes seconds to speed the others up. So there the number falls
 * only if it is far too high, and not with each dip of the rate, which that would deepen.
 */
static void update_floor(struct hw_pipe_count *count, const struct hw_window *window)
{
    unsigned pipes = needed(count, window);

    if (pipes > count->floor || window->round_trip_ns < LONG_ROUND_TRIP)
        count->floor = pipes;
    else if (pipes <= count->floor / 4)
        count->floor = 2 * pipes;
}

unsigned hw_pipe_count_wanted(const struct hw_pipe_count *count, const struct hw_window *window)
{
    return (unsigned)hw_max(count->trial ? count->trial : count->kept,
                            hw_max(count->floor, needed(count, window)));
}

/* Returns false if there is no other number in the present direction. */
static bool begin_trial(struct hw_pipe_count *count)
{
    unsigned usual = (unsigned)hw_max(count->kept, count->floor);
    unsigned other = (unsigned)(count->tries_fewer ? hw_max(usual / 2, count->floor)
                                                   : hw_min(2 * usual, count->most));

    count->trial = other == usual ? 0 : other;
    count->sample.warmed_up = !count->trial;
    return count->trial;
}

static void end_trial(struct hw_pipe_count *count, double rate)
{
    /* The engine may not have got the pipes that were wanted. */
    bool won = count->tries_fewer
                   ? rate > FEWER_WIN * count->kept_rate
                   : rate > MORE_WINS * count->kept_rate && count->sample.pipes > count->kept_pipes;

    if (won) {
        count->kept = count->trial;
        count->kept_rate = rate;
        count->kept_pipes = count->sample.pipes;
        count->backoff = 0;
        if (begin_trial(count))
            return;
    }
    count->trial = 0;
    count->sample.warmed_up = false;
    count->tries_fewer = !count->tries_fewer;
    count->pause = count->backoff =
        (unsigned)hw_min(hw_max(4 * count->backoff, MIN_PAUSE), MAX_PAUSE);
}

/* A busy CPU only ever lowers a sample, so a low one counts for less than a high one. */
static void note_usual_rate(struct hw_pipe_count *count, double rate)
{
    bool replaces = rate > count->kept_rate || count->sample.pipes != count->kept_pipes;

    count->kept_rate = replaces ? rate : (3 * count->kept_rate + rate) / 4;
    count->kept_pipes = count->sample.pipes;
    if (count->pause)
        count->pause--;
    else if (!begin_trial(count))
        count->tries_fewer = !count->tries_fewer;
}

/* With larger limits on sockets, or a proxy that has its own, fewer pipes are needed. */
static void note_lone_pipe(struct hw_pipe_count *count, const struct hw_window *window,
                           const struct hw_window_stamp *stamp, int64_t now)
{
    double round_trips = (double)hw_max(now - stamp->sent_at, 1) / (double)window->round_trip_ns;
    double bytes = (double)(window->answered - stamp->answered) / round_trips;

    count->lone_pipe_bytes = hw_max(count->lone_pipe_bytes, (uint64_t)bytes);
}

void hw_pipe_count_measure(struct hw_pipe_count *count, const struct hw_window *window,
                           const struct hw_window_stamp *stamp, uint64_t bytes, unsigned pipes,
                           int64_t now)
{
    int64_t elapsed = now - (int64_t)hw_max(count->answered_at, stamp->sent_at);

    if (pipes == 1)
        note_lone_pipe(count, window, stamp, now);
    update_floor(count, window);
    count->answered_at = now;
    count->busy_ns += elapsed;
    if (pipes != count->sample.pipes)
        count->sample = (typeof(count->sample)){.pipes = pipes};
    count->sample.batches++;
    count->sample.bytes += bytes;
    count->sample.ns += elapsed;

    /* Pipes tend to answer together, so a sample ends only when each has had its turn. */
    if (count->sample.batches < SAMPLE_BATCHES_PER_PIPE * pipes || count->sample.batches % pipes ||
        count->sample.ns < (int64_t)hw_max(SAMPLE_ROUND_TRIPS * window->round_trip_ns, SAMPLE_NS))
        return;

    double rate = (double)count->sample.bytes / (double)count->sample.ns;
    bool warmed_up = count->sample.warmed_up;

    count->sample = (typeof(count->sample)){.pipes = pipes, .warmed_up = true};
    if (warmed_up)
        (count->trial ? end_trial : note_usual_rate)(count, rate);
}
