/* N threads of one agent post to N peers, against one thread and one peer. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "bench/tool/work.h"

/* Transfers that a thread posts before it waits for them. */
#define WINDOW 16

struct poster {
    struct work work;
    pthread_t thread;
    pthread_barrier_t *start_line;
    double start, stop;
    uint64_t transfers;
};

/* It counts in local variables, because neighbouring posters share cache lines. */
static void *post_windows(void *arg)
{
    struct poster *poster = arg;
    haul_xfer_t xfers[WINDOW];
    uint64_t windows = 0;

    for (int i = 0; i < WINDOW; i++)
        xfers[i] = work_prepare(&poster->work);
    pthread_barrier_wait(poster->start_line);

    double start = now(), deadline = start + flags.seconds / 2 / lap_count();

    do {
        int status[WINDOW];

        for (int i = 0; i < WINDOW; i++)
            status[i] = must(haul->xfer_post(xfers[i], NULL), "post the transfer");
        for (int i = 0; i < WINDOW; i++)
            if (status[i] == HAUL_PENDING)
                await_xfer(poster->work.end, xfers[i]);
        windows++;
    } while (flags.rounds ? windows < flags.rounds : now() < deadline);
    poster->stop = now();
    poster->start = start;
    poster->transfers = windows * WINDOW;
    for (int i = 0; i < WINDOW; i++)
        must(haul->xfer_release(xfers[i]), "release the transfer");
    return NULL;
}

/* Transfers a second, from the first thread's start to the last one's end. */
static double run_threads(struct poster *posters, size_t count)
{
    double start = INFINITY, stop = 0, transfers = 0;
    pthread_barrier_t start_line;

    pthread_barrier_init(&start_line, NULL, count);
    for (size_t i = 0; i < count; i++) {
        posters[i].start_line = &start_line;

        int error = pthread_create(&posters[i].thread, NULL, post_windows, &posters[i]);

        if (error)
            die("cannot start a thread: %s", strerror(error));
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(posters[i].thread, NULL);
        start = posters[i].start < start ? posters[i].start : start;
        stop = posters[i].stop > stop ? posters[i].stop : stop;
        transfers += (double)posters[i].transfers;
    }
    pthread_barrier_destroy(&start_line);
    return transfers / (stop - start);
}

/* Adds the rate of `count` threads to `rates`. With `check`, returns the bad bytes. */
static uint64_t run(struct poster *posters, size_t count, bool check, struct samples *rates)
{
    uint64_t bad = 0;

    report_progress("measuring");
    for (size_t i = 0; i < count; i++) {
        if (check)
            work_refill(&posters[i].work);
        give_order(posters[i].work.end, ORDER_ECHO, check);
    }
    samples_add(rates, run_threads(posters, count));
    for (size_t i = 0; i < count; i++)
        bad += work_end_echo(&posters[i].work, check);
    return bad;
}

uint64_t mode_scale(struct end *ends, struct shape shape)
{
    struct poster *posters = allocate(flags.threads, sizeof(*posters));
    struct samples alone = {0}, together = {0};
    uint64_t bad = 0;

    for (size_t i = 0; i < flags.threads; i++)
        work_open(&posters[i].work, &ends[i], shape);
    for (int laps_left = lap_count(); laps_left--;) {
        run(posters, 1, false, &alone);
        bad += run(posters, flags.threads, laps_left == 0, &together);
    }

    double one = take_median(&alone), all = take_median(&together);
    const struct figure figures[] = {{"threads", (double)flags.threads, 0},
                                     {"transfers_per_second", all, 1},
                                     {"one_thread_per_second", one, 1},
                                     {"speedup", all / one, 2},
                                     {"gbps", all * (double)(shape.blocks * shape.bytes) / 1e9, 3}};

    work_report(&posters[0].work, NULL, bad, figures, COUNT(figures));
    for (size_t i = 0; i < flags.threads; i++)
        work_close(&posters[i].work);
    free(posters);
    return bad;
}
