/* Which link takes the next piece of work. */
#include "verbs_backend/conn.h"

/* Enough to keep a fast link busy, and little enough that a cancel or a failover is quick. */
#define MAX_LOAD (2 * hv_load(HV_SLICE_BYTES))
#define SMALL (64 * HW_KIB)
#define BOTH_NEAR 2

/* One late completion may only mean that nobody polled, so it takes two to slow a link down. */
void hv_link_measure(struct hv_link *link, const struct hv_post *post)
{
    double before = link->sample;

    link->finished = hw_now();
    link->took = link->finished - post->time;
    link->sample = (double)link->took / post->load;
    link->pace += ((before < link->sample ? before : link->sample) - link->pace) / 4;
}

/* A link that is never chosen would never be found to have recovered. */
static void forgive(struct hv_link *link, int64_t now)
{
    if (link->traffic.load || now - link->finished < 8 * link->took)
        return;
    link->finished = now;
    link->pace /= 2;
}

static int rank_of(const struct hv_link *link, const struct hv_route *route)
{
    if (!link || link->state != HV_UP || !hv_has(route->local, link->rail->index) ||
        !hv_has(route->remote, link->remote))
        return -1;
    return hv_has(route->local_near, link->rail->index) + hv_has(route->remote_near, link->remote);
}

static double time_for(const struct hv_link *link, uint64_t bytes)
{
    return (double)(link->traffic.load + hv_load(bytes)) * link->pace;
}

static void passed_over(struct hv_conn *conn, const struct hv_route *route,
                        const struct hv_link *chosen)
{
    int64_t now = hw_now();
    int rank = rank_of(chosen, route);

    conn->wanted_at = now;
    for (unsigned i = 0; i < conn->link_count; i++)
        if (conn->links[i] != chosen && rank_of(conn->links[i], route) == rank &&
            conn->links[i]->pace > chosen->pace)
            forgive(conn->links[i], now);
    if (rank < BOTH_NEAR && conn->core->initiator)
        hv_links_join_near(conn, route);
}

struct hv_link *hv_link_pick(struct hv_conn *conn, const struct hv_route *route, uint64_t bytes,
                             unsigned requests)
{
    struct hv_link *best = NULL;
    int best_rank = -1;

    for (unsigned i = 0; i < conn->link_count; i++) {
        struct hv_link *link = conn->links[i];
        int rank = rank_of(link, route);

        if (rank > best_rank ||
            (best && rank == best_rank && time_for(link, bytes) < time_for(best, bytes))) {
            best = link;
            best_rank = rank;
        }
    }
    if (!best) {
        conn->wanted_at = hw_now();
        hv_conn_stalled(conn);
        return NULL;
    }

    if (hv_link_room(best) < requests || (bytes > SMALL && best->traffic.load >= MAX_LOAD))
        return NULL;
    if (conn->link_count > 1)
        passed_over(conn, route, best);
    return best;
}

struct hv_link *hv_link_freshest(const struct hv_conn *conn)
{
    struct hv_link *best = NULL;

    for (unsigned i = 0; i < conn->link_count; i++) {
        struct hv_link *link = conn->links[i];

        if (link && link->state == HV_UP && (!best || link->heard > best->heard))
            best = link;
    }
    return best;
}
