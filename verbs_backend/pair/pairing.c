/*
 * Chooses which rails the initiator pairs with which of the peer's. A connection starts with one
 * rail pair. Each kind of work leaves a demand that says which rails could carry it, and rail pairs
 * are added to meet it: another when one fails or is slow to come up, a nearer one, and under load
 * several queue pairs on each near rail.
 */
#include "verbs_backend/conn/conn.h"

/* How long the rail pairs that are being tried have, before twice as many more are. */
#define HEAD_START (250 * HW_MS)

/* What the present rail pairs do for one demand. */
struct coverage {
    int up;     /* the best rank of one that is up, or -1 */
    int coming; /* the best rank of one that is connecting and has not failed, or -1 */
};

/* How many rail pairs each rail is an end of. */
struct pair_counts {
    uint8_t local[HV_MAX_RAILS];
    uint8_t remote[HV_MAX_RAILS];
};

static bool are_compatible(const struct hv_conn *conn, unsigned local, unsigned remote)
{
    const struct hv_address *a = &conn->locals[local];
    const struct hv_address *b = &conn->remotes[remote];

    /* A port that is down has no address. */
    return hv_has(conn->local_rails, local) && hv_has(conn->remote_rails, remote) &&
           a->ethernet == b->ethernet &&
           (!a->families || !b->families || hv_address_family(a, b) >= 0);
}

static bool is_untried(const struct hv_conn *conn, const struct hv_rail_sets *sets, unsigned local,
                       unsigned remote)
{
    return !hv_has(conn->tried[local], remote) && hv_rank(sets, local, remote) >= 0 &&
           are_compatible(conn, local, remote);
}

static bool has_untried(const struct hv_conn *conn, const struct hv_rail_sets *sets)
{
    for (unsigned i = 0; i < conn->engine->rail_count; i++)
        for (unsigned k = 0; k < conn->remote_count; k++)
            if (is_untried(conn, sets, i, k))
                return true;
    return false;
}

static int rank_of(const struct hv_pair *pair, const struct hv_rail_sets *sets)
{
    return pair && !pair->declined ? hv_rank(sets, pair->rail->index, pair->remote) : -1;
}

/* Whether the rail pair has ever been up, or has not failed yet. */
static bool may_work(const struct hv_pair *pair)
{
    return pair->proven || !pair->failed;
}

static struct coverage coverage_of(const struct hv_conn *conn, const struct hv_rail_sets *sets)
{
    struct coverage coverage = {-1, -1};

    for (unsigned i = 0; i < conn->pair_count; i++) {
        int rank = rank_of(conn->pairs[i], sets);

        if (rank > coverage.up && conn->pairs[i]->state == HV_UP)
            coverage.up = rank;
        if (rank > coverage.coming && conn->pairs[i]->state != HV_UP && !conn->pairs[i]->failed)
            coverage.coming = rank;
    }
    return coverage;
}

static struct pair_counts count_pairs(const struct hv_conn *conn, const struct hv_rail_sets *sets,
                                      int least_rank, bool only_usable)
{
    struct pair_counts counts = {0};

    for (unsigned i = 0; i < conn->pair_count; i++) {
        const struct hv_pair *pair = conn->pairs[i];

        if (rank_of(pair, sets) >= least_rank && (!only_usable || may_work(pair))) {
            counts.local[pair->rail->index]++;
            counts.remote[pair->remote]++;
        }
    }
    return counts;
}

/*
 * How likely two rails are to reach each other and to serve well. Fabrics often join only the rails
 * of one subnet, of one range of addresses, or of one position in their machines. A GID has no
 * netmask, so this takes the usual /24 and /64 for a subnet.
 */
static uint64_t score(const struct hv_conn *conn, const struct hv_rail_sets *sets,
                      const struct pair_counts *taken, unsigned local, unsigned remote)
{
    const struct hv_address *a = &conn->locals[local];
    const struct hv_address *b = &conn->remotes[remote];
    int family = hv_address_family(a, b);
    unsigned prefix = family < 0 ? 0 : hv_address_prefix(a, b, family);
    unsigned subnet = family == HV_IPV4 ? 120 : 64;
    int rank = hv_rank(sets, local, remote);
    /* Peers start at different rails, so that equal ones share the connections. */
    uint64_t turn = (conn->core->peer_id ^ conn->engine->core->agent_id >> 8) % 65521;
    const unsigned fields[][2] = {
        /* Each is a value and its width in bits, the most significant first. */
        {family < 0 ? 0 : HV_FAMILIES - family, 2},
        {rank == HV_BOTH_NEAR, 1},
        {prefix >= subnet, 1},
        {2 * HV_MAX_PAIRS - taken->local[local] - taken->remote[remote], 9},
        {hw_min(prefix, subnet), 7},
        {prefix == 128, 1},
        {a->position == b->position, 1},
        {rank, 2},
        {(local + turn) % conn->engine->rail_count, 5},
        {prefix, 8},
    };
    uint64_t sum = 1;

    for (size_t i = 0; i < HW_COUNT(fields); i++)
        sum = sum << fields[i][1] | fields[i][0];
    return sum;
}

/* A number for a new rail pair, or -1. When all are taken, one that never worked gives way. */
static int free_index(const struct hv_conn *conn)
{
    if (conn->pair_count < HV_MAX_PAIRS)
        return (int)conn->pair_count;
    for (int i = 0; i < HV_MAX_PAIRS; i++)
        if (conn->pairs[i]->state == HV_DOWN && !may_work(conn->pairs[i]))
            return i;
    return -1;
}

static struct hv_pair *add(struct hv_conn *conn, unsigned local, unsigned remote, bool optional)
{
    int index = free_index(conn);

    if (index < 0 || hv_pair_add(conn, index, local, remote))
        return NULL;
    conn->tried[local] |= 1u << remote;
    conn->pairs[index]->optional = optional;
    conn->pairs[index]->wanted = true;
    return conn->pairs[index];
}

/*
 * Pairs the best two rails that have not been tried together and have at least that rank. With
 * `paired`, one of them must be missing from it. False if there are none.
 */
static bool try_next(struct hv_conn *conn, const struct hv_rail_sets *sets, int least_rank,
                     const struct pair_counts *paired, bool optional)
{
    struct pair_counts taken = count_pairs(conn, sets, 0, false);
    unsigned local = 0;
    unsigned remote = 0;
    uint64_t best = 0;

    for (unsigned i = 0; i < conn->engine->rail_count; i++) {
        for (unsigned k = 0; k < conn->remote_count; k++) {
            if (!is_untried(conn, sets, i, k) || hv_rank(sets, i, k) < least_rank ||
                (paired && paired->local[i] && paired->remote[k]))
                continue;

            uint64_t points = score(conn, sets, &taken, i, k);

            if (points > best) {
                best = points;
                local = i;
                remote = k;
            }
        }
    }

    struct hv_pair *pair = best ? add(conn, local, remote, optional) : NULL;

    if (pair)
        pair->expected = !taken.local[local] && !taken.remote[remote];
    return pair;
}

/* A rail pair that leads nowhere takes seconds to fail, so the next ones do not wait for that. */
static void search(struct hv_conn *conn, struct hv_demand *demand, bool is_trying)
{
    int64_t now = hw_now();

    if (!is_trying || !demand->batch || now >= demand->next_at) {
        /* A first rail pair that some other demand has started gets its head start too. */
        unsigned count = demand->batch ? demand->batch : !is_trying;

        for (unsigned i = 0; i < count && try_next(conn, &demand->sets, 0, NULL, false); i++)
            continue;
        demand->batch = hw_min(hw_max(2 * demand->batch, 2), HV_MAX_PAIRS);
        /* Where many peers connect at once, slowness says little. */
        demand->next_at = now + (hv_has_many_qps(conn->engine) ? 8 * HEAD_START : HEAD_START);
    }
    if (has_untried(conn, &demand->sets) && demand->next_at < conn->plan_at)
        conn->plan_at = demand->next_at;
}

static void widen(struct hv_conn *conn, const struct hv_rail_sets *sets, int rank)
{
    struct pair_counts paired;

    for (unsigned i = 0; i < conn->pair_count; i++) {
        struct hv_pair *pair = conn->pairs[i];

        if (pair->declined && hv_rank(sets, pair->rail->index, pair->remote) >= rank)
            pair->declined = pair->failed = false;
    }
    do
        paired = count_pairs(conn, sets, rank, true);
    while (try_next(conn, sets, rank, &paired, true));
    for (unsigned i = 0, count = conn->pair_count; i < count; i++) {
        const struct hv_pair *pair = conn->pairs[i];
        unsigned local = pair->rail->index;

        while (pair->state == HV_UP && rank_of(pair, sets) >= rank &&
               paired.local[local] < sets->qps && paired.remote[pair->remote] < sets->qps &&
               add(conn, local, pair->remote, true)) {
            paired.local[local]++;
            paired.remote[pair->remote]++;
        }
    }
}

static void serve(struct hv_conn *conn, struct hv_demand *demand)
{
    const struct hv_rail_sets *sets = &demand->sets;
    struct coverage coverage = coverage_of(conn, sets);

    if (coverage.up < 0) {
        search(conn, demand, coverage.coming >= 0);
        return;
    }
    demand->batch = 0;
    if (!sets->qps || coverage.coming > coverage.up)
        return;

    bool may_grow = hv_conn_may_grow(conn);

    /* Only a GPU's memory suffers enough from a far rail to need a nearer one. */
    if ((may_grow || sets->on_gpu) && try_next(conn, sets, coverage.up + 1, NULL, !sets->on_gpu))
        return;
    demand->wide &= may_grow;
    if (demand->wide)
        widen(conn, sets, coverage.up);
}

/*
 * Decides which broken rail pairs to retry. One that never worked is retried only while one of its
 * two rails has no working pair.
 */
static void choose_retries(struct hv_conn *conn)
{
    uint32_t locals = 0;
    uint32_t remotes = 0;

    for (unsigned i = 0; i < conn->pair_count; i++) {
        if (conn->pairs[i]->state == HV_UP) {
            locals |= 1u << conn->pairs[i]->rail->index;
            remotes |= 1u << conn->pairs[i]->remote;
        }
    }
    for (unsigned i = 0; i < conn->pair_count; i++) {
        struct hv_pair *pair = conn->pairs[i];
        int served = hv_has(locals, pair->rail->index) + hv_has(remotes, pair->remote);

        pair->wanted = !pair->declined && (may_work(pair) || served < 2);
        pair->urgent = pair->proven || (pair->expected && !served) || !locals;
    }
}

bool hv_pairs_plan(struct hv_conn *conn)
{
    if (conn->plan_at == INT64_MAX || (conn->plan_at && hw_now() < conn->plan_at))
        return false;
    conn->plan_at = INT64_MAX;
    /* The first demand takes any rail, so the others go before it. */
    for (unsigned i = hw_min(conn->demand_count, HV_DEMANDS); i-- > 0;)
        serve(conn, &conn->demands[i]);
    choose_retries(conn);
    return true;
}

void hv_pairs_want(struct hv_conn *conn, const struct hv_rail_sets *sets, bool wide)
{
    struct hv_demand *demand = conn->demands;
    struct hv_demand *end = demand + hw_min(conn->demand_count, HV_DEMANDS);

    while (demand < end && memcmp(&demand->sets, sets, sizeof(*sets)) != 0)
        demand++;
    if (demand < end && (demand->wide || !wide))
        return;
    if (demand == end) {
        /* The oldest makes room, but never the first. */
        unsigned count = conn->demand_count++;

        demand = &conn->demands[count ? 1 + (count - 1) % (HV_DEMANDS - 1) : 0];
        *demand = (struct hv_demand){*sets};
    }
    demand->wide = wide;
    conn->plan_at = 0;
    hw_conn_wake(conn->core);
}

bool hv_pair_possible(const struct hv_conn *conn, uint32_t locals, uint32_t remotes)
{
    const struct hv_rail_sets sets = {locals, remotes};

    for (unsigned i = 0; i < conn->pair_count; i++)
        if (rank_of(conn->pairs[i], &sets) >= 0 && may_work(conn->pairs[i]))
            return true;
    return free_index(conn) >= 0 && has_untried(conn, &sets);
}
