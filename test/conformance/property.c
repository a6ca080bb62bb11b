/*
 * Random transfers against memcpy(). Both sides draw the same numbers; HAUL_TEST_SEED chooses them.
 * A round cuts the buffer into zones and gives each a chain of fenced transfers, so that many run
 * at once and yet only one outcome is right.
 */
#include "test/conformance/suite.h"

#define MAX_ZONES 6
#define MAX_CHAIN 3
#define MAX_BLOCKS 3000

struct zone {
    size_t start, size;
};

static uint64_t random_state;

static size_t below(size_t limit)
{
    return t_random(&random_state) % limit;
}

/* From 1 to `most`, with every order of magnitude as likely as another. */
static size_t any_size(size_t most)
{
    size_t bits = 64 - (size_t)__builtin_clzll(most);
    size_t size = 1 + below((size_t)1 << (1 + below(bits)));

    return size < most ? size : most;
}

/* Lays blocks out in `order`, some touching and some not, in at most `slack` more bytes. */
static void lay_out(struct haul_block *blocks, size_t count, const uint32_t *order, bool local,
                    size_t at, size_t slack)
{
    for (size_t i = 0; i < count; i++) {
        struct haul_block *block = &blocks[order ? order[i] : i];

        at += below(2) ? below(slack / count + 1) : 0;
        *(local ? &block->local : &block->remote) = at;
        at += block->length;
    }
}

static haul_xfer_t random_list(struct model *model, uint32_t op, struct zone zone)
{
    struct haul_block *blocks = t_alloc(MAX_BLOCKS * sizeof(*blocks));
    size_t wanted = any_size(MAX_BLOCKS), longest = any_size(zone.size), count = 0, used = 0;
    bool uniform = below(3) == 0;

    do {
        size_t length = uniform ? longest : any_size(longest);

        if (used + length > zone.size)
            break;
        blocks[count++].length = length;
        used += length;
    } while (count < wanted);
    for (int local = 0; local <= 1; local++)
        lay_out(blocks, count, below(2) ? t_shuffled(count, &random_state) : NULL, local,
                zone.start, zone.size - used);
    model_apply(model, op, blocks, count);
    return model_prepare(model, op, blocks, count);
}

/* Either shuffled pages, or a run of them that can merge. */
static struct haul_pages random_side(struct zone zone, size_t layers, size_t length, size_t pages)
{
    size_t layer_size = zone.size / layers, longest = layer_size / pages;
    size_t stride = below(2) ? length : length + below(longest - length + 1);
    size_t slots = layer_size / stride < 2 * pages ? layer_size / stride : 2 * pages;
    uint32_t *numbers = t_shuffled(slots, &random_state),
             *order = t_shuffled(layers, &random_state);
    uint64_t *bases = t_alloc(layers * sizeof(*bases));

    if (below(2))
        for (uint32_t i = 0; i < pages; i++)
            numbers[i] = i;
    for (size_t layer = 0; layer < layers; layer++)
        bases[layer] = zone.start + order[layer] * layer_size;
    return (struct haul_pages){bases, numbers, pages, stride};
}

static haul_xfer_t random_paged(struct model *model, uint32_t op, struct zone zone)
{
    struct haul_xfer_params params = {.size = sizeof(params), .op = op};
    size_t layers = any_size(40), length = any_size(zone.size / layers);
    size_t room = zone.size / layers / length, most = MAX_BLOCKS / layers;
    size_t pages = any_size(room < most ? room : most);

    params.layer_count = layers;
    params.block_length = length;
    params.local = random_side(zone, layers, length, pages);
    params.remote = random_side(zone, layers, length, pages);
    return model_prepare_paged(model, &params);
}

static void run_round(struct model *model)
{
    size_t zones = 1 + below(MAX_ZONES), chain = 1 + below(MAX_CHAIN), count = zones * chain;
    size_t size = model->link.buf->size / zones;
    haul_xfer_t xfers[MAX_ZONES * MAX_CHAIN];

    for (size_t i = 0; i < count; i++) {
        struct zone zone = {i % zones * size, size};
        uint32_t op = below(2) ? HAUL_WRITE : HAUL_READ;

        xfers[i] = below(2) ? random_list(model, op, zone) : random_paged(model, op, zone);
    }
    for (size_t i = 0; i < count && t_initiator; i++)
        CHECK_POSTED(haul->xfer_post(
            xfers[i], T_POST(.flags = HAUL_POST_NOTIFY | (i < zones ? 0 : HAUL_POST_FENCE))));
    for (size_t i = 0; i < count; i++) {
        if (!t_initiator) {
            EXPECT_MESSAGE(model->link.agent, "");
            continue;
        }
        CHECK_OK(haul->xfer_wait(xfers[i], t_timeout()));
        CHECK_OK(haul->xfer_release(xfers[i]));
    }
    model_check(model);
    t_barrier(t_other);
}

T_PAIR(property_random_transfers_match_memcpy)
{
    struct model model = model_open(2 * MIB + 13, NULL);

    random_state = t_config.seed;
    for (size_t round = 0; round < t_scaled(128); round++) {
        t_context("in round %zu with HAUL_TEST_SEED=%" PRIu64, round, t_config.seed);
        if (round % 16 == 15)
            model_refill(&model, round);
        run_round(&model);
    }
}
