/* Rounds of one transfer, reposted and prepared anew, beside the baseline. */
#include <string.h>

#include "bench/tool/baseline.h"

enum { WORK_REQUESTS, DOORBELLS, COMPLETIONS, COSTS };
enum { BY_ENGINE, BY_RAIL, BY_PEER, VIEWS };

/* A metric may be given by engine, by rail and by peer: three views of one total. */
struct costs {
    uint64_t sums[COSTS][VIEWS];
};

static void add_metric(const struct haul_metric *metric, void *arg)
{
    static const char *const names[COSTS] = {"work_requests", "doorbells", "completions"};
    int view = *metric->peer ? BY_PEER : *metric->rail ? BY_RAIL : BY_ENGINE;
    struct costs *costs = arg;

    for (int i = 0; i < COSTS; i++)
        if (strcmp(metric->name, names[i]) == 0)
            costs->sums[i][view] += metric->value;
}

static void add_costs(haul_agent_t agent, double sign, double totals[COSTS])
{
    struct costs costs = {0};

    must(haul->metrics(agent, add_metric, &costs), "read the metrics");
    for (int i = 0; i < COSTS; i++) {
        uint64_t total = 0;

        for (int view = 0; view < VIEWS; view++)
            if (costs.sums[i][view] > total)
                total = costs.sums[i][view];
        totals[i] += sign * (double)total;
    }
}

uint64_t mode_transfer(struct end *ends, struct shape shape)
{
    struct timings reposted = {0}, oneshot = {0};
    double costs[COSTS] = {0};
    struct baseline baseline;
    struct work work;

    work_open(&work, ends, shape);
    baseline_open(&baseline, &work, work.info.path);
    for (int lap = 0; lap < lap_count(); lap++) {
        add_costs(ends->agent, -1, costs);
        work_repost_lap(&work, 0.4, &reposted);
        add_costs(ends->agent, 1, costs);
        work_oneshot_lap(&work, 0.3, &oneshot);
        baseline_lap(&baseline, 0.3);
    }

    double gigabytes = (double)(shape.blocks * shape.bytes) / 1e9;
    double rounds = (double)reposted.round.count, baseline_time = baseline_close(&baseline);
    double p99 = quantile(&reposted.round, 0.99), round = take_median(&reposted.round);
    int costs_shown = strncmp(work.info.path, "verbs/", 6) == 0 ? EVERYWHERE : JSON_ONLY;
    const struct figure figures[] = {
        {"gbps", gigabytes / round, 3},
        {"oneshot_gbps", gigabytes / take_median(&oneshot.round), 3},
        {"limit_gbps", gigabytes / baseline_time, 3},
        {"of_limit", baseline_time / round, 2},
        {"round_us", round * 1e6, 2},
        {"round_p99_us", p99 * 1e6, 2, JSON_ONLY},
        {"prepare_us", take_median(&oneshot.prepare) * 1e6, 2},
        {"post_us", take_median(&reposted.post) * 1e6, 2},
        {"first_post_us", take_median(&oneshot.post) * 1e6, 2, JSON_ONLY},
        {"work_requests", costs[WORK_REQUESTS] / rounds, 1, costs_shown},
        {"doorbells", costs[DOORBELLS] / rounds, 1, costs_shown},
        {"completions", costs[COMPLETIONS] / rounds, 1, costs_shown},
        {"rounds", rounds, 0, JSON_ONLY}};
    uint64_t bad = work_checked_round(&work);

    work_report(&work, baseline_name(&baseline), bad, figures, COUNT(figures));
    work_close(&work);
    return bad;
}
