/* Runs each growth case at a tenth of its size and at the whole, and reports the ratio. */
#include <malloc.h>

#include "bench/tool/growth.h"
#include "bench/tool/work.h"

#define DEFAULT_TRIALS 3

static void (*const trials[CASE_COUNT])(struct trial *) = {
    [CASE_FIRST_POST] = trial_first_post,
    [CASE_TRANSFER_EACH] = trial_transfer_each,
    [CASE_REGISTER_NAMED] = trial_register_named,
    [CASE_DEREGISTER] = trial_deregister,
    [CASE_WITHDRAW] = trial_withdraw,
    [CASE_PREPARE_INSIDE] = trial_prepare_inside,
    [CASE_BUSY_LEASES] = trial_busy_leases,
    [CASE_FIND_PEER] = trial_find_peer,
    [CASE_PAST_PEERS] = trial_past_peers,
    [CASE_PEER_ROUNDS] = trial_peer_rounds};

static struct trial run_trial(const struct end *ends, enum growth_case which, struct shape shape)
{
    struct trial trial = {.ends = ends,
                          .shape = shape,
                          .heap_per_peer = NAN,
                          .busy_leases = NAN,
                          .info.size = sizeof(trial.info)};

    report_progress(case_names[which]);
    /* Both sizes pay for fresh pages. The small one would else reuse those that the large freed. */
    malloc_trim(0);
    trials[which](&trial);
    return trial;
}

/* The two sizes take turns, so that the machine's drift hits both. */
static uint64_t run_case(const struct end *ends, enum growth_case which, struct shape shape)
{
    const struct shape tenth = {shape.blocks / GROWTH_FACTOR, shape.bytes};
    struct samples small_times = {0}, large_times = {0}, heaps = {0};
    uint64_t rounds = flags.rounds ? flags.rounds : DEFAULT_TRIALS, bad = 0;
    struct trial large;

    do {
        struct trial small = run_trial(ends, which, tenth);

        large = run_trial(ends, which, shape);
        samples_add(&small_times, small.seconds);
        samples_add(&large_times, large.seconds);
        if (!isnan(large.heap_per_peer))
            samples_add(&heaps, large.heap_per_peer);
        bad += small.bad_bytes + large.bad_bytes;
    } while (large_times.count < rounds);

    double small_time = take_median(&small_times), large_time = take_median(&large_times);
    const struct figure figures[] = {{"small", (double)tenth.blocks, 0},
                                     {"large", (double)shape.blocks, 0},
                                     {"small_cpu_ms", small_time * 1e3, 2},
                                     {"large_cpu_ms", large_time * 1e3, 2},
                                     {"ratio", large_time / small_time, 1},
                                     {"heap_per_peer", take_median(&heaps), 1},
                                     {"busy_leases", large.busy_leases, 0, JSON_ONLY},
                                     {"rounds", (double)rounds, 0, JSON_ONLY}};

    report(&(struct result){.growth_case = case_names[which],
                            .path = large.info.path,
                            .why = large.info.why,
                            .bad_bytes = bad,
                            .figures = figures,
                            .figure_count = COUNT(figures)});
    return bad;
}

uint64_t mode_growth(struct end *ends, struct shape shape)
{
    uint64_t bad = 0;

    for (enum growth_case which = 0; which < CASE_COUNT; which++) {
        struct shape size = {which < CASE_FIND_PEER ? shape.blocks : flags.peers, shape.bytes};

        if (!flags.cases || flags.cases >> which & 1)
            bad += run_case(ends, which, size);
    }
    return bad;
}
