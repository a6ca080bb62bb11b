/* Kinds of memory: host, shared, and GPU where the configuration has it. */
#include "test/conformance/suite.h"

#define PART (96 * KIB)

/* A buffer of each kind, with a part for each kind of the other side. */
struct pool {
    size_t kinds;
    struct t_buf *bufs[3];
    uint64_t remote[3];
    haul_peer_t peer;
};

static struct pool open_pool(void)
{
    struct pool pool = {t_config.local == T_CUDA || t_config.remote == T_CUDA ? 3 : 2};
    haul_agent_t agent = t_agent(NULL, 0, ANY_PATH);

    for (size_t kind = 0; kind < pool.kinds; kind++) {
        pool.bufs[kind] = t_buf((enum t_memory)kind, pool.kinds * PART, 0);
        t_region(agent, pool.bufs[kind]);
        pool.remote[kind] = t_swap_u64(t_other, pool.bufs[kind]->address);
    }
    pool.peer = swap_blobs(agent);
    return pool;
}

/* Block n joins local kind n / kinds with remote kind n % kinds. */
static void move_pairings(const struct pool *pool, uint32_t op, size_t per_transfer)
{
    size_t kinds = pool->kinds, count = kinds * kinds;
    struct haul_block blocks[9];

    for (size_t n = 0; n < count; n++)
        blocks[n] = (struct haul_block){pool->bufs[n / kinds]->address + n % kinds * PART,
                                        pool->remote[n % kinds] + n / kinds * PART, PART};
    for (size_t n = 0; n < count; n += per_transfer) {
        t_context("%s, from the pairing of local %s and remote %s", op_name(op),
                  t_memory_name((enum t_memory)(n / kinds)),
                  t_memory_name((enum t_memory)(n % kinds)));
        CHECK_OK(t_run(t_prepare(pool->peer, op, &blocks[n], per_transfer), NULL));
    }
}

static void check_pairings(bool in_one_transfer)
{
    struct pool pool = open_pool();

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        bool is_source = t_initiator == (op == HAUL_WRITE);

        for (size_t own = 0; own < pool.kinds; own++)
            t_fill(pool.bufs[own], is_source ? 10 + own : 0);
        t_barrier(t_other);
        if (t_initiator)
            move_pairings(&pool, op, in_one_transfer ? pool.kinds * pool.kinds : 1);
        t_barrier(t_other);
        for (size_t own = 0; own < pool.kinds && !is_source; own++)
            for (size_t other = 0; other < pool.kinds; other++)
                CHECK_BYTES(pool.bufs[own], other * PART, PART, 10 + other, own * PART);
    }
}

T_PAIR(memory_every_pairing)
{
    check_pairings(false);
}

T_PAIR(memory_every_pairing_in_one_transfer)
{
    check_pairings(true);
}

T_CASE(memory_shared_is_zeroed_and_kept_while_registered)
{
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    struct t_buf *buf = t_buf(T_SHARED, 100001, 0);
    haul_region_t region = t_region_at(agent, buf, 5000, 1, 0, NULL);

    CHECK_FILLED(buf, 0);
    t_fill(buf, 3);
    CHECK_STATUS(haul->mem_free(t_at(buf, 0)), HAUL_EBUSY);
    CHECK_FILLED(buf, 3);
    CHECK_OK(haul->region_deregister(region));
    t_buf_free(buf);
    CHECK_FILLED(t_buf(T_SHARED, 100001, 0), 0);
}

/* Memory as programs have it: not page-aligned, and beside other data. */
T_PAIR(memory_heap_static_and_constant)
{
    static const char constant[] = "in a segment that cannot be written";
    static char variable[sizeof(constant)];
    char *heap = t_alloc(sizeof(constant));
    struct t_buf parts[] = {{T_HOST, (uintptr_t)constant, sizeof(constant)},
                            {T_HOST, (uintptr_t)variable, sizeof(constant)},
                            {T_HOST, (uintptr_t)heap, sizeof(constant)}};
    haul_agent_t agent = t_agent(NULL, 0, ANY_PATH);
    uint64_t remote[3];
    haul_peer_t peer;

    for (size_t i = 0; i < 3; i++) {
        t_region_at(agent, &parts[i], 0, sizeof(constant), i ? 0 : HAUL_REGION_READ_ONLY, NULL);
        remote[i] = t_swap_u64(t_other, parts[i].address);
    }
    peer = swap_blobs(agent);
    CHECK_OK(try_block(peer, HAUL_WRITE, parts[0].address, remote[1], sizeof(constant)));
    CHECK_OK(try_block(peer, HAUL_READ, parts[2].address, remote[0], sizeof(constant)));
    t_barrier(t_other);
    CHECK_SAME(&parts[1], 0, constant, sizeof(constant));
    CHECK_SAME(&parts[2], 0, constant, sizeof(constant));
}
