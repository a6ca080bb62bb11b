/* Regions: many, overlapping, adjacent, read-only, and registered late. */
#include "test/conformance/suite.h"

/* A link whose buffer `add` registers, where t_link() would make it one region. */
static struct model model_with_regions(size_t size, void (*add)(const struct t_link *link))
{
    struct t_link link = {.buf = t_buf(t_memory(), size, own_seed())};

    link.agent = t_agent(NULL, 0, NULL);
    add(&link);
    link.peer = swap_blobs(link.agent);
    link.remote = t_swap_u64(t_other, link.buf->address);
    return model_of(link);
}

#define SLOT 1000

static void add_slots(const struct t_link *link)
{
    size_t count = link->buf->size / SLOT;
    uint64_t random = own_seed();
    const uint32_t *order = t_shuffled(count, &random);

    for (size_t i = 0; i < count; i++)
        t_region_at(link->agent, link->buf, (size_t)order[i] * SLOT, SLOT, 0, NULL);
}

T_PAIR(region_many_in_one_transfer)
{
    size_t count = t_scaled(1000);
    struct model model = model_with_regions(2 * count * SLOT, add_slots);

    CHECK_EQ(t_peer_info(model.link.peer).region_count, 2 * count);
    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
        model_move(&model, op, scattered(count, SLOT, op), count);
}

/* More regions than a plan indexes one by one, each named by several blocks far apart. */
T_PAIR(region_many_named_again_and_again)
{
    size_t regions = 1500, length = SLOT / 4, count = 4 * regions;
    struct model model = model_with_regions(regions * SLOT, add_slots);
    struct haul_block *blocks = t_alloc(count * sizeof(*blocks));
    uint64_t random = 1;
    const uint32_t *local = t_shuffled(count, &random), *remote = t_shuffled(count, &random);

    for (size_t i = 0; i < count; i++)
        blocks[i] = (struct haul_block){local[i] * length, remote[i] * length, length};
    model_move(&model, HAUL_WRITE, blocks, count);
}

/* Blocks that touch may lie in different regions, with different keys; one block may not. */
T_PAIR(region_adjacent_ones_stay_apart)
{
    static const struct haul_block blocks[] = {
        {0, SLOT, SLOT}, {SLOT, SLOT + SLOT, 500}, {SLOT + 500, SLOT + SLOT + 500, 500}};
    struct model model = model_with_regions((size_t)3 * SLOT, add_slots);
    const struct t_link *link = &model.link;

    CHECK_STATUS(try_block(link->peer, HAUL_WRITE, link->buf->address, link->remote + 999, 2),
                 HAUL_ERANGE);
    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        model_refill(&model, op);
        model_move(&model, op, blocks, T_COUNT(blocks));
    }
}

static void add_overlapping(const struct t_link *link)
{
    static const size_t ranges[][2] = {{0, 40000},    {100, 100},     {100, 100},
                                       {20000, 1000}, {30000, 30000}, {30000, 10}};

    for (size_t i = 0; i < T_COUNT(ranges); i++)
        t_region_at(link->agent, link->buf, ranges[i][0], ranges[i][1], 0, NULL);
}

/* Each block starts inside a small region, and fits only a larger one that began earlier. */
T_PAIR(region_overlapping)
{
    static const struct haul_block blocks[] = {
        {150, 20500, 5000}, {20900, 120, 9000}, {30005, 30001, 29000}, {110, 110, 10}};
    struct model model = model_with_regions(60000, add_overlapping);
    const struct t_link *link = &model.link;

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        model_refill(&model, op);
        model_move(&model, op, blocks, T_COUNT(blocks));
    }
    CHECK_STATUS(try_block(link->peer, HAUL_READ, link->buf->address, link->remote + 29999, 10002),
                 HAUL_ERANGE);
}

T_PAIR(region_outlives_one_that_it_overlaps)
{
    struct model model = model_open(64 * KIB, NULL);
    struct t_link *link = &model.link;

    t_region(link->agent, link->buf);
    CHECK_OK(haul->region_deregister(link->region));
    CHECK_OK(haul->peer_unload(link->peer, link->blob.data, link->blob.length));
    swap_blobs(link->agent);
    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
        model_move(&model, op, scattered(8, 4 * KIB, op), 8);
}

static void add_read_only_half(const struct t_link *link)
{
    t_region_at(link->agent, link->buf, 0, 4096, HAUL_REGION_READ_ONLY, NULL);
    t_region_at(link->agent, link->buf, 4096, 4096, 0, NULL);
}

T_PAIR(region_read_only)
{
    struct model model = model_with_regions(8192, add_read_only_half);
    uint64_t local = model.link.buf->address, remote = model.link.remote;
    haul_peer_t peer = model.link.peer;

    CHECK_ERROR(try_block(peer, HAUL_WRITE, local + 4096, remote, 8), HAUL_EDENIED, "read-only");
    CHECK_ERROR(try_block(peer, HAUL_READ, local, remote + 4096, 8), HAUL_EDENIED, "read-only");
    CHECK_ERROR(
        try_transfer(peer, XFER_PARAMS(.op = HAUL_WRITE), SIGNAL(HAUL_POST_SIGNAL_SET, remote, 1)),
        HAUL_EDENIED, "read-only");
    model_move(&model, HAUL_WRITE, &(struct haul_block){0, 4096, 4096}, 1);
    model_move(&model, HAUL_READ, &(struct haul_block){4096, 0, 4096}, 1);
}

static void add_writable_inside_read_only(const struct t_link *link)
{
    t_region_at(link->agent, link->buf, 0, 8192, HAUL_REGION_READ_ONLY, NULL);
    t_region_at(link->agent, link->buf, 1000, 2000, 0, NULL);
    t_region_at(link->agent, link->buf, 1500, 5000, HAUL_REGION_READ_ONLY, NULL);
}

T_PAIR(region_writable_inside_a_read_only_one)
{
    struct model model = model_with_regions(8192, add_writable_inside_read_only);

    model_move(&model, HAUL_WRITE, &(struct haul_block){0, 1600, 1000}, 1);
    model_move(&model, HAUL_READ, &(struct haul_block){1600, 5000, 1000}, 1);
}

/* An allocator often hands the same address out again. */
T_PAIR(region_new_memory_after_old_is_freed)
{
    struct t_link link = t_link(t_other, 256 * KIB, 0, NULL);

    for (uint64_t seed = 10; seed < 14; seed++) {
        CHECK_OK(haul->region_deregister(link.region));
        t_buf_free(link.buf);
        link.buf = t_buf(t_memory(), 256 * KIB, t_initiator ? seed : 0);
        link.region = t_region(link.agent, link.buf);
        CHECK_EQ(swap_blobs(link.agent), link.peer);
        link.remote = t_swap_u64(t_other, link.buf->address);
        if (t_initiator)
            t_move(&link, HAUL_WRITE, 0, 0, 256 * KIB);
        t_barrier(t_other);
        CHECK_FILLED(link.buf, seed);
    }
}

static void check_info(const struct haul_region_info *info, uint64_t address, enum t_memory kind)
{
    CHECK_EQ(info->address, address);
    CHECK_EQ(info->length, 1000);
    CHECK_EQ(info->flags, HAUL_REGION_READ_ONLY | (kind == T_SHARED ? HAUL_REGION_SHARED : 0));
    CHECK_EQ(info->memory, kind == T_CUDA ? HAUL_MEMORY_CUDA : HAUL_MEMORY_HOST);
    CHECK(kind == T_CUDA ? info->device >= 0 : info->device == -1);
    CHECK_STR(info->name, "kv");
}

T_PAIR(region_info_on_both_sides)
{
    struct t_link link = t_link(t_other, 4096, 0, NULL);
    haul_region_t region = t_region_at(link.agent, link.buf, 24, 1000, HAUL_REGION_READ_ONLY, "kv");
    struct haul_region_info info = t_region_info(region);

    check_info(&info, link.buf->address + 24, t_memory());
    swap_blobs(link.agent);
    CHECK_OK(haul->peer_region(link.peer, 0, &info));
    CHECK_EQ(info.address, link.remote);
    CHECK_STR(info.name, "");
    CHECK_OK(haul->peer_region(link.peer, 1, &info));
    check_info(&info, link.remote + 24, t_initiator ? t_config.remote : t_config.local);
    CHECK_STATUS(haul->peer_region(link.peer, 2, &info), HAUL_ENOTFOUND);
}

/* The initiator prefers the newer region until one failure tells it that the region is gone. */
T_PAIR(region_withdrawn_slice_stops_shadowing)
{
    struct t_link link = {.buf = t_buf(t_memory(), 4096, own_seed())};

    link.agent = t_agent(NULL, 0, NULL);
    t_region(link.agent, link.buf);

    haul_region_t slice = t_region_at(link.agent, link.buf, 0, 100, 0, NULL);

    link.peer = swap_blobs(link.agent);
    if (!t_initiator)
        CHECK_OK(haul->region_deregister(slice));
    link.remote = t_swap_u64(t_other, link.buf->address);
    if (!t_initiator)
        return;
    CHECK_STATUS(try_block(link.peer, HAUL_WRITE, link.buf->address, link.remote, 8),
                 HAUL_EREVOKED);
    CHECK_SOON(t_peer_info(link.peer).region_count == 1);
    CHECK_OK(try_block(link.peer, HAUL_WRITE, link.buf->address, link.remote, 8));
}
