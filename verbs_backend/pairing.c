/* Which rails of the two ends are joined by links. */
#include "verbs_backend/conn.h"

static unsigned links_between(const struct hv_conn *conn, uint32_t local, uint32_t remote)
{
    unsigned count = 0;

    for (unsigned i = 0; i < conn->link_count; i++) {
        const struct hv_link *link = conn->links[i];

        count += link && hv_has(local, link->rail->index) && hv_has(remote, link->remote);
    }
    return count;
}

/* How well two rails go together; negative if not at all. A port that is down has no address. */
static int affinity(const struct hv_conn *conn, unsigned local, unsigned remote)
{
    const struct hv_address *a = &conn->engine->rails[local]->address;
    const struct hv_address *b = &conn->remotes[remote];
    unsigned taken = links_between(conn, 1u << local, UINT32_MAX) +
                     links_between(conn, UINT32_MAX, 1u << remote);

    if (a->ethernet != b->ethernet || (a->families && b->families && hv_address_family(a, b) < 0))
        return -1;
    /* Fabrics often join only the rails of one subnet, or of one position in their machines. */
    return hv_address_same_subnet(a, b) << 16 | (int)(2 * HV_MAX_LINKS - taken) << 2 |
           hv_address_equal(a, b) << 1 | (local == remote);
}

/* The best pair from the two sets that gives a rail its first link to the other set. */
static bool best_pair(const struct hv_conn *conn, uint32_t locals, uint32_t remotes,
                      unsigned pair[2])
{
    int best = -1;

    for (unsigned i = 0; i < conn->engine->rail_count; i++) {
        for (unsigned k = 0; k < conn->remote_count; k++) {
            if (!hv_has(locals, i) || !hv_has(remotes, k) ||
                (links_between(conn, 1u << i, remotes) && links_between(conn, locals, 1u << k)))
                continue;

            int score = affinity(conn, i, k);

            if (score > best) {
                best = score;
                pair[0] = i;
                pair[1] = k;
            }
        }
    }
    return best >= 0;
}

static int join_sets(struct hv_conn *conn, uint32_t locals, uint32_t remotes)
{
    unsigned rails = hw_max(conn->engine->rail_count, conn->remote_count);
    unsigned qps = hw_min(conn->engine->qps, HV_MAX_LINKS / rails);
    unsigned pair[2];
    int status = HAUL_OK;

    while (!status && conn->link_count + qps <= HV_MAX_LINKS &&
           best_pair(conn, locals, remotes, pair))
        for (unsigned i = 0; !status && i < qps; i++)
            status = hv_link_add(conn, conn->link_count, pair[0], pair[1]);
    return status;
}

int hv_links_plan(struct hv_conn *conn)
{
    int status = join_sets(conn, UINT32_MAX, UINT32_MAX);

    if (!status && !conn->link_count)
        return hw_fail(HAUL_ENOPATH, "no rail shares a link layer and an IP version with the peer");
    return status;
}

bool hv_route_exists(const struct hv_conn *conn, const struct hv_route *route)
{
    return links_between(conn, route->local, route->remote);
}

void hv_links_join_near(struct hv_conn *conn, const struct hv_route *route)
{
    uint32_t locals = route->local_near & route->local;
    uint32_t remotes = route->remote_near & route->remote;
    unsigned before = conn->link_count;

    /* If that fails, the links that there are will do. */
    if (!links_between(conn, locals, remotes))
        join_sets(conn, locals, remotes);
    if (conn->link_count != before)
        hw_conn_wake(conn->core);
}
