/* Lists that change their regions with every block, which planning and staging try to foresee. */
#include "test/support/support.h"

#define REGIONS 20
#define PAGES 64
#define BLOCK ((size_t)64)
#define REGION (PAGES * BLOCK)
#define BLOCKS ((size_t)REGIONS * PAGES)

struct cache {
    struct t_buf *buf;
    haul_region_t regions[REGIONS];
    haul_peer_t peer;
    struct haul_block blocks[BLOCKS];
};

/* A region for each layer, and a list that takes one page of each in turn. */
static struct cache *cache_open(void)
{
    struct cache *cache = t_alloc(sizeof(*cache));

    cache->buf = t_buf(T_HOST, REGIONS * REGION, t_initiator ? T_INITIATOR_SEED : T_TARGET_SEED);

    haul_agent_t agent = t_agent(NULL, 0, "engine=local staging=always");
    uint64_t remote = t_swap_u64(t_other, cache->buf->address);

    for (size_t i = 0; i < REGIONS; i++)
        cache->regions[i] = t_region_at(agent, cache->buf, i * REGION, REGION, 0, NULL);
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t offset = i % REGIONS * REGION + i / REGIONS * BLOCK;

        cache->blocks[i] =
            (struct haul_block){cache->buf->address + offset, remote + offset, BLOCK};
    }
    if (t_initiator) {
        cache->peer = t_load(agent, t_receive_blob(t_other));
    } else {
        struct t_blob blob = t_export(agent, NULL);

        t_send(t_other, blob.data, blob.length);
    }
    return cache;
}

T_PAIR(in_turn_and_then_at_random)
{
    struct cache *cache = cache_open();
    struct haul_block *rest = cache->blocks + BLOCKS / 2;
    uint64_t state = t_config.seed;

    for (size_t i = BLOCKS / 2 - 1; i; i--) {
        size_t other = t_random(&state) % i;
        struct haul_block block = rest[i];

        rest[i] = rest[other];
        rest[other] = block;
    }
    if (t_initiator)
        CHECK_OK(t_run(t_prepare(cache->peer, HAUL_WRITE, cache->blocks, BLOCKS), NULL));
    t_barrier(t_other);
    CHECK_FILLED(cache->buf, T_INITIATOR_SEED);
}

T_PAIR(a_block_across_two_of_them_is_refused)
{
    struct cache *cache = cache_open();
    struct haul_xfer_params params = {
        .size = sizeof(params), .op = HAUL_WRITE, .blocks = cache->blocks, .block_count = BLOCKS};
    haul_xfer_t xfer;

    cache->blocks[1270].remote++;
    if (t_initiator)
        CHECK_ERROR(haul->xfer_prepare(cache->peer, &params, &xfer), HAUL_ERANGE, "block 1270");
}

T_PAIR(one_that_is_deregistered_stops_the_list)
{
    struct cache *cache = cache_open();
    haul_xfer_t xfer = t_initiator ? t_prepare(cache->peer, HAUL_WRITE, cache->blocks, BLOCKS) : 0;

    t_barrier(t_other);
    if (!t_initiator)
        CHECK_SOON(haul->region_deregister(cache->regions[7]) == HAUL_OK);
    t_barrier(t_other);
    if (t_initiator)
        CHECK_STATUS(t_run(xfer, NULL), HAUL_EREVOKED);
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_BYTES(cache->buf, 7 * REGION, REGION, T_TARGET_SEED, 7 * REGION);
}
