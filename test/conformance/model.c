/* The model: what both buffers must hold after each transfer, byte for byte. */
#include "test/conformance/suite.h"

struct model model_of(struct t_link link)
{
    size_t size = link.buf->size;
    struct model model = {link, t_alloc(size), t_alloc(size)};

    t_pattern(model.initiator, size, T_INITIATOR_SEED, 0);
    t_pattern(model.target, size, T_TARGET_SEED, 0);
    return model;
}

struct model model_open(size_t size, const char *options)
{
    return model_of(t_link(t_other, size, 0, options));
}

static unsigned char *own_side(const struct model *model)
{
    return t_initiator ? model->initiator : model->target;
}

void model_refill(struct model *model, uint64_t seed)
{
    size_t size = model->link.buf->size;

    t_pattern(model->initiator, size, 2 * seed + 101, 0);
    t_pattern(model->target, size, 2 * seed + 102, 0);
    t_write(model->link.buf, 0, own_side(model), size);
    t_barrier(t_other);
}

void model_apply(struct model *model, uint32_t op, const struct haul_block *blocks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        unsigned char *local = model->initiator + blocks[i].local;
        unsigned char *remote = model->target + blocks[i].remote;

        memcpy(op == HAUL_WRITE ? remote : local, op == HAUL_WRITE ? local : remote,
               blocks[i].length);
    }
}

/* Freeing what a call was given shows, under a sanitizer, if the library kept a pointer to it. */
static void *copy_of(const void *data, size_t size)
{
    void *copy = malloc(size + 1);

    if (!copy)
        FAIL("out of memory");
    return memcpy(copy, data, size);
}

static void spoil(const void *copy, size_t size)
{
    explicit_bzero((void *)copy, size);
    free((void *)copy);
}

haul_xfer_t model_prepare(const struct model *model, uint32_t op, const struct haul_block *blocks,
                          size_t count)
{
    struct haul_block *placed;
    haul_xfer_t xfer;

    if (!t_initiator)
        return 0;
    placed = copy_of(blocks, count * sizeof(*blocks));
    for (size_t i = 0; i < count; i++) {
        placed[i].local += model->link.buf->address;
        placed[i].remote += model->link.remote;
    }
    xfer = t_prepare(model->link.peer, op, placed, count);
    spoil(placed, count * sizeof(*blocks));
    return xfer;
}

static void apply_paged(struct model *model, const struct haul_xfer_params *params)
{
    const struct haul_pages *local = &params->local, *remote = &params->remote;

    for (uint64_t layer = 0; layer < params->layer_count; layer++) {
        for (uint64_t i = 0; i < local->page_count; i++) {
            struct haul_block block = {local->bases[layer] + local->pages[i] * local->stride,
                                       remote->bases[layer] + remote->pages[i] * remote->stride,
                                       params->block_length};

            model_apply(model, params->op, &block, 1);
        }
    }
}

static void place_side(struct haul_pages *side, uint64_t layers, uint64_t address)
{
    uint64_t *bases = copy_of(side->bases, layers * sizeof(*bases));

    for (uint64_t layer = 0; layer < layers; layer++)
        bases[layer] += address;
    side->bases = bases;
    side->pages = copy_of(side->pages, side->page_count * sizeof(*side->pages));
}

static void spoil_side(const struct haul_pages *side, uint64_t layers)
{
    spoil(side->bases, layers * sizeof(*side->bases));
    spoil(side->pages, side->page_count * sizeof(*side->pages));
}

haul_xfer_t model_prepare_paged(struct model *model, const struct haul_xfer_params *params)
{
    struct haul_xfer_params placed = *params;
    haul_xfer_t xfer = 0;

    apply_paged(model, params);
    if (!t_initiator)
        return 0;
    place_side(&placed.local, placed.layer_count, model->link.buf->address);
    place_side(&placed.remote, placed.layer_count, model->link.remote);
    CHECK_OK(haul->xfer_prepare(model->link.peer, &placed, &xfer));
    spoil_side(&placed.remote, placed.layer_count);
    spoil_side(&placed.local, placed.layer_count);
    return xfer;
}

void model_check(const struct model *model)
{
    CHECK_SAME(model->link.buf, 0, own_side(model), model->link.buf->size);
}

void model_run(const struct model *model, haul_xfer_t xfer)
{
    if (t_initiator)
        CHECK_OK(t_run(xfer, T_NOTIFY("moved")));
    else
        EXPECT_MESSAGE(model->link.agent, "moved");
    model_check(model);
    t_barrier(t_other);
}

struct haul_xfer_info model_move(struct model *model, uint32_t op, const struct haul_block *blocks,
                                 size_t count)
{
    haul_xfer_t xfer = model_prepare(model, op, blocks, count);
    struct haul_xfer_info info = {0};

    model_apply(model, op, blocks, count);
    model_run(model, xfer);
    if (t_initiator) {
        info = t_xfer_info(xfer);
        CHECK_OK(haul->xfer_release(xfer));
    }
    return info;
}

struct haul_block *scattered(size_t count, size_t length, uint64_t seed)
{
    struct haul_block *blocks = t_alloc(count * sizeof(*blocks));
    const uint32_t *local = t_shuffled(2 * count, &seed), *remote = t_shuffled(2 * count, &seed);

    for (size_t i = 0; i < count; i++)
        blocks[i] = (struct haul_block){local[i] * length, remote[i] * length, length};
    return blocks;
}
