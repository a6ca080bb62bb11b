/* What leases cost: unused, to a transfer, and when one is revoked in mid-transfer. */
#include <stdlib.h>

#include "bench/tool/work.h"

#define LIVE_LEASES 1000000
#define TURNS_IN_ROUND 100000

struct churn {
    struct samples seconds; /* for one opening and one revocation */
    double growth;          /* of resident memory, after the first round */
};

static uint64_t open_unused(haul_agent_t agent)
{
    const struct haul_lease_params params = {sizeof(params), .duration_us = 3600000000};
    uint64_t id;

    must(haul->lease_open(agent, &params, &id), "open a lease");
    return id;
}

/* As in a server, the oldest lease ends and a new one begins. */
static void turn_over(haul_agent_t agent, uint64_t *ids, struct samples *seconds)
{
    size_t first = seconds->count * TURNS_IN_ROUND % LIVE_LEASES;
    double start = now();

    for (size_t i = first; i < first + TURNS_IN_ROUND; i++) {
        must(haul->lease_revoke(agent, ids[i], 0), "revoke a lease");
        ids[i] = open_unused(agent);
    }
    samples_add(seconds, (now() - start) / TURNS_IN_ROUND);
}

static struct churn churn_unused(haul_agent_t agent)
{
    uint64_t *ids = allocate(LIVE_LEASES, sizeof(*ids));
    struct churn churn = {0};

    require_leases();
    report_progress("opening unused leases");
    for (size_t i = 0; i < LIVE_LEASES; i++)
        ids[i] = open_unused(agent);
    turn_over(agent, ids, &churn.seconds);
    churn.growth = -resident_bytes();
    for (int lap = 0; lap < lap_count(); lap++) {
        struct pace pace = {.share = 0.2};

        for (uint64_t count; (count = pace_next(&pace));)
            while (count--)
                turn_over(agent, ids, &churn.seconds);
    }
    churn.growth += resident_bytes();
    for (size_t i = 0; i < LIVE_LEASES; i++)
        must(haul->lease_revoke(agent, ids[i], 0), "revoke a lease");
    free(ids);
    return churn;
}

static double time_round(struct work *work, uint64_t lease)
{
    double start = now();

    work->post.lease = lease;
    work_round(work, work->xfer);
    return now() - start;
}

enum { NO_LEASE, NEW_LEASE, USED_LEASE, KINDS };

static void rounds_lap(struct work *work, struct samples rounds[KINDS])
{
    struct pace pace = {.share = 0.6};

    for (uint64_t count; (count = pace_next(&pace));) {
        give_order(work->end, ORDER_LEASE, count);
        give_order(work->end, ORDER_ANSWER, KINDS * count);
        while (count--) {
            samples_add(&rounds[NO_LEASE], time_round(work, 0));
            samples_add(&rounds[NEW_LEASE], time_round(work, ++work->end->leases));
            samples_add(&rounds[USED_LEASE], time_round(work, work->end->leases));
        }
    }
}

/* It counts only if the transfer was still running, and so failed. */
static void revoke_running(struct work *work, struct samples *seconds)
{
    struct end *end = work->end;
    const struct haul_post_params post = {sizeof(post), .lease = ++end->leases};

    give_order(end, ORDER_LEASE, 1);
    give_order(end, ORDER_ANSWER, 1);
    time_round(work, post.lease);
    give_order(end, ORDER_REVOKE, 0);
    must(haul->xfer_post(work->xfer, &post), "post the transfer");
    send_notification(end, end->peer, "", 0);

    int status = haul->xfer_wait(work->xfer, HAUL_FOREVER);
    double taken = (double)control_get(end->control) / 1e9;

    if (status == HAUL_EREVOKED)
        samples_add(seconds, taken);
    else
        must(status, "finish the transfer");
}

uint64_t mode_lease(struct end *ends, struct shape shape)
{
    struct churn churn = churn_unused(ends->agent);
    struct samples rounds[KINDS] = {0}, revocations = {0};
    struct work work;

    work_open(&work, ends, shape);
    for (int lap = 0; lap < lap_count(); lap++) {
        struct pace pace = {.share = 0.2};

        for (uint64_t count; (count = pace_next(&pace));)
            while (count--)
                revoke_running(&work, &revocations);
        rounds_lap(&work, rounds);
    }

    double turns = (double)churn.seconds.count * TURNS_IN_ROUND;
    double most = quantile(&revocations, 1), round = take_median(&rounds[NO_LEASE]);
    const struct figure figures[] = {
        {"gbps", (double)(shape.blocks * shape.bytes) / 1e9 / round, 3},
        {"new_lease_ratio", take_median(&rounds[NEW_LEASE]) / round, 3},
        {"used_lease_ratio", take_median(&rounds[USED_LEASE]) / round, 3},
        {"revoke_us", take_median(&revocations) * 1e6, 1},
        {"revoke_max_us", most * 1e6, 1},
        {"unused_ns", take_median(&churn.seconds) * 1e9, 0},
        {"unused_leases", turns, 0},
        {"growth_bytes", churn.growth, 0}};
    uint64_t bad = work_checked_round(&work);

    work_report(&work, NULL, bad, figures, COUNT(figures));
    work_close(&work);
    return bad;
}
