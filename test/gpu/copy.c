/* The copy kernel's edges, and the SM budget. Every case compares the whole destination. */
#include "test/gpu/helpers.h"

#define SIZE (16 * MIB)
#define LAYERS 3

static const uint32_t budgets[] = {HAUL_SM_UNLIMITED, 1, 3, 0};

/* Reads twice with each budget, since a repost takes another way than the first post. */
static void check_read(const struct t_link *link, struct haul_xfer_params params,
                       const struct haul_block *blocks, size_t count)
{
    unsigned char *want = t_alloc(SIZE);

    for (size_t i = 0; i < count; i++)
        t_pattern(want + (blocks[i].local - link->buf->address), blocks[i].length, T_TARGET_SEED,
                  blocks[i].remote - link->remote);
    params.size = sizeof(params);
    params.flags = HAUL_XFER_SM_BUDGET;
    params.op = HAUL_READ;
    for (size_t i = 0; i < T_COUNT(budgets); i++) {
        haul_xfer_t xfer;

        params.sm_budget = budgets[i];
        CHECK_OK(haul->xfer_prepare(link->peer, &params, &xfer));
        for (int post = 0; post < 2; post++) {
            t_context("posting for time %d with a budget of %u", post + 1, budgets[i]);
            t_fill(link->buf, 0);
            CHECK_OK(t_run(xfer, NULL));
            CHECK_SAME(link->buf, 0, want, SIZE);
            if (g_simulated())
                CHECK(g_sim_count("sim_widest_launch") <= budgets[i]);
        }
        CHECK_OK(haul->xfer_release(xfer));
    }
}

static void check_list(const struct t_link *link, const struct haul_block *blocks, size_t count)
{
    check_read(link, (struct haul_xfer_params){.blocks = blocks, .block_count = count}, blocks,
               count);
}

static struct t_link begin(const char *options)
{
    if (g_simulated())
        g_sim_count("sim_widest_launch");
    return t_link(t_other, SIZE, 0, options);
}

T_PAIR(copy_every_alignment)
{
    static const size_t lengths[] = {1,  15, 16,  17,   31,   32,   33,
                                     47, 48, 100, 2047, 2048, 2049, 5000};
    struct t_link link = begin(NULL);
    struct haul_block *blocks = t_alloc(256 * T_COUNT(lengths) * sizeof(*blocks));
    size_t count = 0;

    for (size_t at = 0; count < 256 * T_COUNT(lengths); count++) {
        size_t length = lengths[count / 256];

        blocks[count] = (struct haul_block){link.buf->address + at + count % 16,
                                            link.remote + at + count / 16 % 16, length};
        at += (length / 16 + 3) * 16;
    }
    if (t_initiator)
        check_list(&link, blocks, count);
    t_barrier(t_other);
}

T_PAIR(copy_a_long_list_of_mixed_sizes)
{
    enum { COUNT = 40000 };
    struct t_link link = begin(NULL);
    struct haul_block *blocks = t_alloc(COUNT * sizeof(*blocks));
    uint64_t random = t_config.seed;

    for (size_t i = 0, at = 0; i < COUNT; i++) {
        /* The middle slice is uniform, and the others are not. */
        size_t length = i % 33000 == 7 ? 3 * MIB + 5 : i > 16000 ? 64 : 1 + t_random(&random) % 600;

        blocks[i] = (struct haul_block){link.buf->address + at,
                                        link.remote + t_random(&random) % (SIZE - length), length};
        at += length + 1;
    }
    if (t_initiator)
        check_list(&link, blocks, COUNT);
    t_barrier(t_other);
}

/* The last layer's local base is `skew` past an aligned one. Remote pages count from `first`. */
static void check_pages_at(const struct t_link *link, size_t length, size_t stride, uint32_t count,
                           size_t skew, uint32_t first)
{
    struct haul_block *blocks = t_alloc(LAYERS * count * sizeof(*blocks));
    uint32_t *local = t_alloc(count * sizeof(*local));
    uint32_t *remote = t_alloc(count * sizeof(*remote));
    uint64_t local_bases[LAYERS], remote_bases[LAYERS];

    for (uint32_t i = 0; i < count; i++) {
        local[i] = count - 1 - i;
        remote[i] = first + i * 7 % count;
    }
    for (size_t l = 0; l < LAYERS; l++) {
        local_bases[l] = link->buf->address + l * 5 * MIB + (l == LAYERS - 1) * skew;
        remote_bases[l] = link->remote + (LAYERS - l) * 4 * MIB;
        for (size_t i = 0; i < count; i++)
            blocks[l * count + i] = (struct haul_block){
                local_bases[l] + local[i] * stride, remote_bases[l] + remote[i] * length, length};
    }
    check_read(link,
               (struct haul_xfer_params){.layer_count = LAYERS,
                                         .block_length = length,
                                         .local = {local_bases, local, count, stride},
                                         .remote = {remote_bases, remote, count, length}},
               blocks, LAYERS * count);
}

static void check_pages(const struct t_link *link, size_t length, size_t stride, uint32_t count)
{
    check_pages_at(link, length, stride, count, 5, 0);
}

T_PAIR(copy_pages_of_odd_sizes)
{
    struct t_link link = begin(NULL);

    if (t_initiator) {
        check_pages(&link, 3, 5, 1000);
        check_pages(&link, 70001, 70100, 50);
    }
    t_barrier(t_other);
}

/* A warp copies such pages together, and the last warp has only some. */
T_PAIR(copy_short_aligned_pages)
{
    struct t_link link = begin(NULL);

    if (t_initiator)
        check_pages_at(&link, 208, 272, 1003, 0, 0);
    t_barrier(t_other);
}

/* So many page numbers are prepared in pinned memory. The most are uploaded during the copy. */
T_PAIR(copy_a_long_list_of_pages)
{
    enum { COUNT = 131075, LENGTH = 48 };
    struct t_link link = begin(NULL);
    uint32_t *near = t_alloc(COUNT * sizeof(*near)), *far = t_alloc(COUNT * sizeof(*far));
    uint64_t ours[] = {link.buf->address, link.buf->address + SIZE / 2};
    uint64_t theirs[] = {link.remote, link.remote + SIZE / 2};
    haul_xfer_t xfer;

    for (uint32_t i = 0; i < COUNT; i++) {
        near[i] = i * 1931 % COUNT;
        far[i] = near[i] + 1;
    }
    if (t_initiator) {
        check_pages(&link, 7, 9, 32768);
        CHECK_OK(
            haul->xfer_prepare(link.peer,
                               &(struct haul_xfer_params){.size = sizeof(struct haul_xfer_params),
                                                          .op = HAUL_READ,
                                                          .layer_count = 2,
                                                          .block_length = LENGTH,
                                                          .local = {ours, near, COUNT},
                                                          .remote = {theirs, far, COUNT}},
                               &xfer));
    }
    for (int post = 0; t_initiator && post < 2; post++) {
        t_fill(link.buf, 9);
        CHECK_OK(t_run(xfer, NULL));
        for (size_t at = 0; at < SIZE; at += SIZE / 2) {
            CHECK_BYTES(link.buf, at, COUNT * LENGTH, T_TARGET_SEED, at + LENGTH);
            CHECK_BYTES(link.buf, at + COUNT * LENGTH, MIB, 9, at + COUNT * LENGTH);
        }
    }
    t_barrier(t_other);
}

/* Each is read twice without a budget, so the launches are those of a first post and a repost. */
T_PAIR(copy_by_tiles)
{
    static const struct {
        size_t length, stride;
        uint32_t count;
        size_t skew;
        uint32_t first;
        unsigned tiles;
    } shapes[] = {
        {1152, 1168, 700, .tiles = 2},
        {65536, 65536, 33, .tiles = 2},
        /* The most pages that fit in the arguments, and one more: of 16 bits, and of 32. */
        {32, 48, 1002, .first = 65536 - 1002, .tiles = 2},
        {32, 48, 1003, .tiles = 2},
        {32, 48, 501, .first = 65536 - 500, .tiles = 2},
        {32, 48, 502, .first = 65536 - 501, .tiles = 2},
        {256, 256, 8191, .tiles = 2},
        {16, 32, 100},
        {40, 48, 100},
        {32, 40, 100},
        {32, 48, 100, .skew = 8},
    };
    struct t_link link = begin(NULL);
    bool counts = g_simulated() && !strcmp(t_config.path, "local/cuda-ipc");

    for (size_t i = 0; t_initiator && i < T_COUNT(shapes); i++) {
        if (counts)
            g_sim_count("sim_tile_launches");
        check_pages_at(&link, shapes[i].length, shapes[i].stride, shapes[i].count, shapes[i].skew,
                       shapes[i].first);
        if (counts)
            CHECK_EQ(g_sim_count("sim_tile_launches"), shapes[i].tiles);
    }
    t_barrier(t_other);
}

/* More blocks than one batch takes, so that later batches start in the middle of a layer. */
T_PAIR(copy_pages_in_several_batches)
{
    enum { COUNT = 750001, LENGTH = 2 };
    struct t_link link = begin(NULL);
    uint32_t *local = t_alloc(COUNT * sizeof(*local));
    uint32_t *remote = t_alloc(COUNT * sizeof(*remote));
    unsigned char *want = t_alloc(SIZE), *sent = t_alloc(SIZE);
    uint64_t local_bases[LAYERS], remote_bases[LAYERS];
    haul_xfer_t xfer;

    t_pattern(want, SIZE, T_TARGET_SEED, 0);
    t_pattern(sent, SIZE, T_INITIATOR_SEED, 0);
    for (size_t l = 0; l < LAYERS; l++) {
        local_bases[l] = link.buf->address + l * 4 * MIB;
        remote_bases[l] = link.remote + l * 5 * MIB;
        for (uint32_t i = 0; i < COUNT; i++) {
            local[i] = i;
            remote[i] = COUNT - i;
            memcpy(want + l * 5 * MIB + remote[i] * 3, sent + l * 4 * MIB + i * LENGTH, LENGTH);
        }
    }

    struct haul_xfer_params params = {.size = sizeof(params),
                                      .op = HAUL_WRITE,
                                      .layer_count = LAYERS,
                                      .block_length = LENGTH,
                                      .local = {local_bases, local, COUNT, LENGTH},
                                      .remote = {remote_bases, remote, COUNT, 3}};

    if (t_initiator) {
        CHECK_OK(haul->xfer_prepare(link.peer, &params, &xfer));
        CHECK_OK(t_run(xfer, NULL));
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_SAME(link.buf, 0, want, SIZE);
}

T_PAIR(budget_of_the_agent_holds_and_a_repost_is_one_launch)
{
    enum { COUNT = 40000 };

    if (!g_simulated())
        t_skip("only the simulated driver shows its launches");

    struct t_link link = begin("sm_budget=5 disable=");
    struct haul_block *blocks = t_alloc(COUNT * sizeof(*blocks));

    for (size_t i = 0; i < COUNT; i++)
        blocks[i] = (struct haul_block){link.buf->address + i * 256, link.remote + i * 300, 256};
    if (t_initiator) {
        haul_xfer_t xfer = t_prepare(link.peer, HAUL_WRITE, blocks, COUNT);

        g_run(xfer, "local/cuda-ipc");
        CHECK_EQ(g_sim_count("sim_widest_launch"), 5);
        g_sim_count("sim_copy_launches");
        g_run(xfer, "local/cuda-ipc");
        CHECK_EQ(g_sim_count("sim_copy_launches"), 1);
    }
    t_barrier(t_other);
}
