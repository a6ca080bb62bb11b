/* Transfers given as layers and page numbers. */
#include "test/conformance/suite.h"

struct shape {
    size_t layers, pages, length, local_stride, remote_stride;
};

/* Each layer has twice the pages that move. With an odd stride, the layers are unaligned too. */
static struct haul_pages side_of(const struct shape *shape, size_t stride, uint64_t *random)
{
    const uint32_t *order = t_shuffled(shape->layers, random);
    uint64_t *bases = t_alloc(shape->layers * sizeof(*bases));

    for (size_t layer = 0; layer < shape->layers; layer++)
        bases[layer] = order[layer] * (2 * shape->pages * stride + stride % 2);
    return (struct haul_pages){bases, t_shuffled(2 * shape->pages, random), shape->pages, stride};
}

static void move_shape(struct model *model, uint32_t op, const struct shape *shape, uint64_t seed)
{
    struct haul_xfer_params params = {.size = sizeof(params),
                                      .op = op,
                                      .layer_count = shape->layers,
                                      .block_length = shape->length};
    haul_xfer_t xfer;

    t_context("%s %zu layers of %zux%zu", op_name(op), shape->layers, shape->pages, shape->length);
    params.local = side_of(shape, shape->local_stride, &seed);
    params.remote = side_of(shape, shape->remote_stride, &seed);
    xfer = model_prepare_paged(model, &params);
    model_run(model, xfer);
    if (t_initiator)
        CHECK_EQ(t_xfer_info(xfer).bytes, shape->layers * shape->pages * shape->length);
}

T_PAIR(paged_kv_cache)
{
    const struct shape shapes[] = {
        {32, t_scaled(512), 256, 256, 256},
        {32, t_scaled(16), 8 * KIB, 8 * KIB, 8 * KIB},
        {4, t_scaled(16), 64 * KIB, 64 * KIB, 64 * KIB},
    };
    struct model model = model_open(t_scaled(16) * 512 * KIB + 512 * KIB, NULL);

    for (size_t i = 0; i < T_COUNT(shapes); i++)
        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
            move_shape(&model, op, &shapes[i], 2 * i + op);
}

/* Strides longer than the block, as when ranks split a page's heads, and unequal on the sides. */
T_PAIR(paged_odd_strides)
{
    static const struct shape shapes[] = {
        {1, 1, 1, 1, 1},        {3, 100, 1, 3, 1},           {5, 33, 100, 101, 333},
        {7, 9, 512, 512, 2048}, {2, 3, 70001, 70001, 80000}, {300, 1, 17, 17, 19},
    };
    struct model model = model_open(MIB, NULL);

    for (size_t i = 0; i < T_COUNT(shapes); i++)
        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
            move_shape(&model, op, &shapes[i], 2 * i + op);
}

T_PAIR(paged_merges_runs_of_pages)
{
    static const uint32_t local[] = {0, 1, 2, 3, 8, 9, 10, 11}, remote[] = {4, 5, 6, 7, 8, 9, 1, 2};
    static const uint64_t bases[] = {0, 16 * KIB};
    struct model model = model_open(32 * KIB, NULL);

    /* With a gap behind each block, pages that follow each other are not adjacent. */
    for (size_t length = KIB; length >= KIB - 1; length--) {
        haul_xfer_t xfer;

        model_refill(&model, length);
        xfer = model_prepare_paged(&model, XFER_PARAMS(.op = HAUL_WRITE, .layer_count = 2,
                                                       .block_length = length,
                                                       .local = {bases, local, 8, KIB},
                                                       .remote = {bases, remote, 8, KIB}));
        model_run(&model, xfer);
        if (t_initiator)
            CHECK_EQ(t_xfer_info(xfer).segments, length == KIB ? 6 : 16);
    }
}

/* The numbers are scanned in pieces, and the one bad page may lie in any. */
T_PAIR(paged_long_list_is_checked_to_its_end)
{
    enum { COUNT = 100001 };
    static const uint32_t places[] = {0, 8191, 8192, COUNT - 1};
    struct t_link link = t_link(t_other, COUNT, 0, NULL);
    uint32_t *pages[2] = {t_alloc(COUNT * sizeof(uint32_t)), t_alloc(COUNT * sizeof(uint32_t))};
    haul_xfer_t xfer;

    for (size_t i = 0; t_initiator && i < 2 * T_COUNT(places); i++) {
        pages[i % 2][places[i / 2]] = COUNT;
        CHECK_EQ(
            haul->xfer_prepare(link.peer,
                               XFER_PARAMS(.op = HAUL_WRITE, .layer_count = 1, .block_length = 1,
                                           .local = {&link.buf->address, pages[0], COUNT},
                                           .remote = {&link.remote, pages[1], COUNT}),
                               &xfer),
            HAUL_ERANGE);
        pages[i % 2][places[i / 2]] = 0;
    }
    t_barrier(t_other);
}

T_PAIR(paged_repost_with_a_region_for_each_layer)
{
    enum { LAYERS = 6, PAGE = 4096 };
    static const uint32_t from[] = {3, 0}, to[] = {1, 2};
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    uint64_t bases[LAYERS], remote[LAYERS];
    struct t_buf *layers[LAYERS];
    haul_xfer_t xfer = 0;
    haul_peer_t peer;

    for (size_t l = 0; l < LAYERS; l++) {
        layers[l] = t_buf(t_memory(), (size_t)4 * PAGE, 0);
        t_region(agent, layers[l]);
        bases[l] = layers[l]->address;
        remote[l] = t_swap_u64(t_other, bases[l]);
    }
    peer = swap_blobs(agent);
    if (t_initiator)
        CHECK_OK(haul->xfer_prepare(
            peer,
            XFER_PARAMS(.op = HAUL_WRITE, .layer_count = LAYERS, .block_length = PAGE,
                        .local = {bases, from, 2, PAGE}, .remote = {remote, to, 2, PAGE}),
            &xfer));
    for (uint64_t seed = 10; seed <= 30; seed += 10) {
        for (size_t l = 0; l < LAYERS && t_initiator; l++)
            t_fill(layers[l], seed + l);
        if (t_initiator)
            CHECK_OK(t_run(xfer, NULL));
        t_barrier(t_other);
        for (size_t l = 0; l < LAYERS && !t_initiator; l++)
            for (size_t i = 0; i < 2; i++)
                CHECK_BYTES(layers[l], (size_t)to[i] * PAGE, PAGE, seed + l,
                            (size_t)from[i] * PAGE);
        t_barrier(t_other);
    }
}
