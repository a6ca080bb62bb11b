/* The bytes in flight and the number of pipes, on a simulated path with a simulated clock. */
#include <string.h>

#include "plugin/core/initiator/pipe_count.h"
#include "test/support/check.h"

#define BATCH HW_MIB
#define MOST_PIPES 32
/* As in stage_pick.c. */
#define LEAST_SHARE (2 * HW_MIB)
#define QUEUE 2048

struct batch {
    struct hw_window_stamp stamp;
    int64_t answer_at;
};

struct pipe {
    struct batch batches[QUEUE];
    unsigned first;
    unsigned count;
    int64_t free_at;
};

/* Rates are in bytes a nanosecond, which is GB/s. */
static struct path {
    double rate;
    int64_t round_trip;
    double flow_rate;   /* of one pipe; 0 if only the link limits it */
    unsigned available; /* pipes that the engine can open; 0 for all */

    int64_t now;
    int64_t free_at;
    uint64_t most_in_flight; /* in the last transfer */
    struct hw_window window;
    struct hw_pipe_count count;
    struct pipe pipes[MOST_PIPES];
} path;

static void start(double rate, int64_t round_trip, unsigned most_pipes)
{
    memset(&path, 0, sizeof(path));
    path.rate = rate;
    path.window.round_trip_ns = path.round_trip = round_trip;
    path.now = HW_SECOND;
    path.count = (struct hw_pipe_count){.least = 1, .most = most_pipes};
}

static unsigned pipes_in_use(void)
{
    unsigned wanted = hw_pipe_count_wanted(&path.count, &path.window);

    return path.available && path.available < wanted ? path.available : wanted;
}

static int64_t later(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Returns false if all pipes are full. */
static bool send_batch(void)
{
    unsigned pipes = pipes_in_use();
    struct pipe *pipe = path.pipes;

    for (unsigned i = 1; i < pipes; i++)
        pipe = path.pipes[i].count < pipe->count ? &path.pipes[i] : pipe;
    if (pipe->count * BATCH >=
        hw_max(LEAST_SHARE, hw_max(8 * HW_MIB, hw_window_bytes(&path.window, false)) / pipes))
        return false;
    path.free_at = later(path.free_at, path.now) + (int64_t)(BATCH / path.rate);
    pipe->free_at =
        later(path.free_at, later(pipe->free_at, path.now) +
                                (path.flow_rate ? (int64_t)(BATCH / path.flow_rate) : 0));
    pipe->batches[(pipe->first + pipe->count++) % QUEUE] = (struct batch){
        hw_window_send(&path.window, BATCH, path.now), pipe->free_at + path.round_trip};
    path.most_in_flight = hw_max(path.most_in_flight, path.window.in_flight);
    return true;
}

static void take_answer(void)
{
    struct pipe *next = path.pipes;

    for (struct pipe *at = path.pipes; at < path.pipes + MOST_PIPES; at++)
        if (at->count && (!next->count ||
                          at->batches[at->first].answer_at < next->batches[next->first].answer_at))
            next = at;

    const struct batch *batch = &next->batches[next->first];
    unsigned pipes = pipes_in_use();

    path.now = batch->answer_at;
    hw_window_measure(&path.window, &batch->stamp, BATCH, pipes, path.now);
    hw_pipe_count_measure(&path.count, &path.window, &batch->stamp, BATCH, pipes, path.now);
    hw_window_end(&path.window, BATCH);
    next->first = (next->first + 1) % QUEUE;
    next->count--;
}

/* Returns its speed as a share of the best that the path allows. */
static double transfer(unsigned batches)
{
    double least = (double)path.round_trip + (double)(batches * BATCH) / path.rate;
    int64_t began = path.now;

    path.most_in_flight = 0;
    while (batches || path.window.in_flight) {
        while (batches && send_batch())
            batches--;
        take_answer();
    }
    return least / (double)(path.now - began);
}

static uint64_t path_bytes(void)
{
    return (uint64_t)(path.rate * (double)path.round_trip);
}

static void fills_any_path_from_the_second_transfer_on(void)
{
    static const int64_t round_trips[] = {HW_MS, 10 * HW_MS, 50 * HW_MS, 100 * HW_MS};

    for (size_t i = 0; i < HW_COUNT(round_trips); i++) {
        for (unsigned batches = 16; batches <= 1024; batches *= 4) {
            t_context("%d ms, %u MiB", (int)(round_trips[i] / HW_MS), batches);
            start(1.6, round_trips[i], 1);
            transfer(batches);
            path.now += 3600 * HW_SECOND;
            CHECK(transfer(batches) > 0.85 || batches * BATCH < path_bytes());
            CHECK(transfer(batches) > 0.95);
            CHECK(path.most_in_flight <= 2 * path_bytes() + 8 * HW_MIB);
        }
    }
}

static void queues_little_on_a_short_path_however_long_it_is_busy(void)
{
    start(3, 50 * HW_US, 1);
    for (int i = 0; i < 4; i++)
        transfer(20000);
    CHECK(path.most_in_flight <= 8 * HW_MIB);
    CHECK(hw_window_bytes(&path.window, true) <= HW_MIB);
}

static void stays_within_its_bound(void)
{
    start(100, HW_SECOND, 1);
    transfer(20000);
    CHECK_EQ(path.most_in_flight, HW_WINDOW_MAX);
}

static void follows_a_path_that_changes(void)
{
    start(2, 50 * HW_MS, 1);
    transfer(1024);
    path.rate = 0.1;
    transfer(1024);
    transfer(256);
    CHECK(path.most_in_flight <= 2 * path_bytes() + 8 * HW_MIB);

    start(1, 5 * HW_MS, 1);
    transfer(1024);
    path.round_trip = 80 * HW_MS;
    for (int i = 0; i < 10; i++)
        transfer(512);
    CHECK(transfer(512) > 0.95);
}

static void small_transfers_do_not_make_it_forget(void)
{
    start(1.6, 50 * HW_MS, 1);
    transfer(512);
    for (int i = 0; i < 1000; i++)
        transfer(1);
    CHECK(transfer(512) > 0.95);
}

static void adds_pipes_where_each_flow_is_limited(void)
{
    for (unsigned flows = 3; flows <= 24; flows *= 2) {
        t_context("%u flows fill the link", flows);
        start(1, 100 * HW_US, MOST_PIPES);
        path.flow_rate = 1.0 / flows;
        transfer(1024);
        CHECK(transfer(8192) > 0.95);
        CHECK(path.count.kept >= flows && path.count.kept < 2 * flows);

        path.flow_rate = 0;
        transfer(40000);
        CHECK_EQ(path.count.kept, 1);
    }
}

static void adds_pipes_where_each_window_is_limited(void)
{
    start(0.5, 100 * HW_MS, MOST_PIPES);
    path.flow_rate = 3.0 * HW_MIB / (100 * HW_MS);
    transfer(256);
    CHECK(transfer(256) > 0.85);

    unsigned pipes = pipes_in_use();

    path.rate /= 2;
    transfer(2048);
    CHECK_EQ(pipes_in_use(), pipes);
}

static void keeps_few_pipes_where_more_gain_nothing(void)
{
    start(3, 50 * HW_US, MOST_PIPES);
    transfer(20000);
    CHECK(path.count.kept <= 1);

    start(1.6, 50 * HW_MS, MOST_PIPES);
    path.available = 1;
    transfer(512);
    path.available = 0;
    CHECK(pipes_in_use() <= MOST_PIPES / 2);

    start(0.0025, 100 * HW_MS, MOST_PIPES);
    transfer(64);
    CHECK(pipes_in_use() <= 4);
}

static void takes_no_luck_for_the_gain_of_pipes_that_never_came(void)
{
    start(0.1, 100 * HW_US, MOST_PIPES);
    path.available = 1;
    for (int i = 0; i < 200; i++) {
        path.rate = path.count.trial ? 0.2 : 0.1;
        transfer(6);
    }
    CHECK(path.count.kept <= 1);
}

int main(void)
{
    fills_any_path_from_the_second_transfer_on();
    queues_little_on_a_short_path_however_long_it_is_busy();
    stays_within_its_bound();
    follows_a_path_that_changes();
    small_transfers_do_not_make_it_forget();
    adds_pipes_where_each_flow_is_limited();
    adds_pipes_where_each_window_is_limited();
    keeps_few_pipes_where_more_gain_nothing();
    takes_no_luck_for_the_gain_of_pipes_that_never_came();
    return 0;
}
