/*
 * Chooses the rail pair for the next slice or chunk: of the nearest, the one that will be done
 * first.
 */
#include "verbs_backend/conn/conn.h"

/* Enough to keep a fast rail pair busy, and little enough that a cancel or a failover is quick. */
#define MAX_LOAD (2 * hv_load(HV_SLICE_BYTES))
#define SMALL (64 * HW_KIB)

/*
 * A single late completion may only mean that nobody polled, so this averages the faster of the
 * last two.
 */
void hv_pair_measure(struct hv_pair *pair, const struct hv_post *post)
{
    double before = pair->last_load_ns;

    pair->finished = hw_now();
    pair->took = pair->finished - post->time;
    pair->last_load_ns = (double)pair->took / post->load;
    pair->mean_load_ns +=
        ((before < pair->last_load_ns ? before : pair->last_load_ns) - pair->mean_load_ns) / 4;
}

/*
 * Halves the time that an idle, slow rail pair is believed to need. One that is never chosen would
 * never be found to have recovered.
 */
static void decay_estimate(struct hv_pair *pair, int64_t now)
{
    if (pair->traffic.load || now - pair->finished < 8 * pair->took)
        return;
    pair->finished = now;
    pair->mean_load_ns /= 2;
}

static int rank_of(const struct hv_pair *pair, const struct hv_rail_sets *sets)
{
    return pair && pair->state == HV_UP ? hv_rank(sets, pair->rail->index, pair->remote) : -1;
}

static double time_for(const struct hv_pair *pair, uint64_t bytes)
{
    return (double)(pair->traffic.load + hv_load(bytes)) * pair->mean_load_ns;
}

/* Gives the slower rail pairs that were not chosen a chance to be chosen later. */
static void passed_over(struct hv_conn *conn, const struct hv_rail_sets *sets,
                        const struct hv_pair *chosen)
{
    int64_t now = hw_now();
    int rank = rank_of(chosen, sets);

    conn->wanted_at = now;
    for (unsigned i = 0; i < conn->pair_count; i++)
        if (conn->pairs[i] != chosen && rank_of(conn->pairs[i], sets) == rank &&
            conn->pairs[i]->mean_load_ns > chosen->mean_load_ns)
            decay_estimate(conn->pairs[i], now);
}

/* Tells pairing.c of work that finds no rail pair, no near one, or only busy ones. */
static void ask_for_more(struct hv_conn *conn, const struct hv_rail_sets *sets,
                         const struct hv_pair *best, int rank)
{
    bool wide = best && sets->qps && best->traffic.load >= SMALL && hv_conn_may_grow(conn);

    if (!best || wide || (sets->qps && rank < HV_BOTH_NEAR))
        hv_pairs_want(conn, sets, wide);
}

struct hv_pair *hv_pair_pick(struct hv_conn *conn, const struct hv_rail_sets *sets, uint64_t bytes,
                             unsigned requests)
{
    struct hv_pair *best = NULL;
    int best_rank = -1;

    for (unsigned i = 0; i < conn->pair_count; i++) {
        struct hv_pair *pair = conn->pairs[i];
        int rank = rank_of(pair, sets);

        if (rank > best_rank ||
            (best && rank == best_rank && time_for(pair, bytes) < time_for(best, bytes))) {
            best = pair;
            best_rank = rank;
        }
    }
    if (conn->core->initiator)
        ask_for_more(conn, sets, best, best_rank);
    if (!best) {
        conn->wanted_at = hw_now();
        hv_conn_stalled(conn);
        return NULL;
    }

    if (hv_pair_room(best) < requests || (bytes > SMALL && best->traffic.load >= MAX_LOAD))
        return NULL;
    if (conn->pair_count > 1)
        passed_over(conn, sets, best);
    return best;
}

struct hv_pair *hv_pair_last_heard(const struct hv_conn *conn)
{
    struct hv_pair *best = NULL;

    for (unsigned i = 0; i < conn->pair_count; i++) {
        struct hv_pair *pair = conn->pairs[i];

        if (pair && pair->state == HV_UP && (!best || pair->last_arrival > best->last_arrival))
            best = pair;
    }
    return best;
}
