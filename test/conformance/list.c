/* Transfers given as a list of blocks. */
#include "test/conformance/suite.h"

T_PAIR(list_scattered_blocks)
{
    static const size_t lengths[] = {256, 8 * KIB, 64 * KIB};
    struct model model = model_open(bulk() / 2, NULL);

    for (size_t i = 0; i < T_COUNT(lengths); i++) {
        size_t count = bulk() / 4 / lengths[i];

        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
            struct haul_xfer_info info;

            t_context("%s %zux%zu", op_name(op), count, lengths[i]);
            info = model_move(&model, op, scattered(count, lengths[i], 2 * i + op), count);
            if (t_initiator)
                CHECK_EQ(info.bytes, count * lengths[i]);
        }
    }
}

T_PAIR(list_one_large_unaligned_block)
{
    struct model model = model_open(bulk(), NULL);

    model_move(&model, HAUL_WRITE, &(struct haul_block){3, 61, bulk() - 77}, 1);
    model_move(&model, HAUL_READ, &(struct haul_block){1, 0, bulk() - 1}, 1);
}

/* Every pair of alignments within a vector, at lengths around those that copy loops step by. */
T_PAIR(list_odd_sizes_and_alignments)
{
    static const size_t lengths[] = {1,  2,  3,  7,  8,   9,   15,  16,  17,  31, 32,
                                     33, 63, 64, 65, 127, 128, 129, 255, 257, 511};
    enum { SLOT = 576, SHIFTS = 33, COUNT = SHIFTS * SHIFTS };
    struct model model = model_open((size_t)COUNT * SLOT, NULL);
    struct haul_block *blocks = t_alloc(COUNT * sizeof(*blocks));

    for (size_t i = 0; i<T_COUNT(lengths); i += t_config.scale> 1 ? 5 : 1) {
        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
            for (size_t n = 0; n < COUNT; n++)
                blocks[n] = (struct haul_block){n * SLOT + n % SHIFTS, n * SLOT + n / SHIFTS,
                                                lengths[(i + n) % T_COUNT(lengths)]};
            t_context("%s, round %zu", op_name(op), i);
            model_refill(&model, 2 * i + op);
            model_move(&model, op, blocks, COUNT);
        }
    }
}

/* One block at a time, around every power of two at which a path could change its method. */
T_PAIR(list_sizes_around_powers_of_two)
{
    size_t most = bulk() / 16;
    struct model model = model_open(most + 64, NULL);
    uint64_t random = 1;

    for (size_t power = 2; power <= most; power *= 2) {
        for (size_t length = power - 1; length <= power + 1; length++) {
            for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
                struct haul_block block = {t_random(&random) % 32, 32 + t_random(&random) % 32,
                                           length};

                t_context("%s %zu bytes", op_name(op), length);
                model_move(&model, op, &block, 1);
            }
        }
    }
}

T_PAIR(list_first_and_last_byte_of_a_region)
{
    struct model model = model_open(4097, NULL);

    model_move(&model, HAUL_WRITE, (struct haul_block[]){{0, 4096, 1}, {4096, 0, 1}}, 2);
    model_refill(&model, 1);
    model_move(&model, HAUL_READ, (struct haul_block[]){{0, 4096, 1}, {4096, 0, 1}}, 2);
}

T_PAIR(list_one_source_to_many_places)
{
    struct model model = model_open(64 * KIB, NULL);
    struct haul_block blocks[50];

    for (size_t i = 0; i < T_COUNT(blocks); i++)
        blocks[i] = (struct haul_block){5, i * 1000, 1000};
    model_move(&model, HAUL_WRITE, blocks, T_COUNT(blocks));
}

static void check_segments(struct model *model, const struct haul_block *blocks, size_t count,
                           uint64_t segments)
{
    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        struct haul_xfer_info info;

        model_refill(model, 2 * segments + op);
        info = model_move(model, op, blocks, count);
        if (t_initiator)
            CHECK_EQ(info.segments, segments);
    }
}

T_PAIR(list_merges_blocks_adjacent_on_both_sides)
{
    struct model model = model_open(64 * KIB, NULL);
    struct haul_block blocks[100];

    for (size_t i = 0; i < 100; i++)
        blocks[i] = (struct haul_block){1 + i * 100, 7 + i * 100, 100};
    check_segments(&model, blocks, 100, 1);
    for (size_t i = 0; i < 100; i++)
        blocks[i].remote += i / 25;
    check_segments(&model, blocks, 100, 4);
    for (size_t i = 0; i < 100; i++)
        blocks[i].local += i;
    check_segments(&model, blocks, 100, 100);
}

T_PAIR(list_empty_blocks_move_nothing)
{
    struct model model = model_open(4096, NULL);

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        model_move(&model, op, (struct haul_block[]){{0, 9, 0}, {op, 200, 50}, {70, 0, 0}}, 3);
        model_move(&model, op, &(struct haul_block){300, 400, 0}, 1);
    }
}

T_PAIR(list_repost_moves_the_current_bytes)
{
    struct model model = model_open(512 * KIB, NULL);
    const struct haul_block *blocks = scattered(128, 2 * KIB, 1);

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        haul_xfer_t xfer = model_prepare(&model, op, blocks, 128);

        for (unsigned round = 0; round < 8; round++) {
            t_context("%s, round %u", op_name(op), round);
            model_refill(&model, round);
            model_apply(&model, op, blocks, 128);
            model_run(&model, xfer);
        }
    }
}

/* More transfers than a lane is deep, in both directions and from both sides at once. */
T_PAIR(list_many_transfers_in_flight)
{
    size_t count = t_scaled(1024), slot = 3000, half = count * slot;
    struct t_link link = t_link(t_other, 4 * half, 0, NULL);
    haul_xfer_t *xfers = t_alloc(2 * count * sizeof(*xfers));

    /* The first half of a buffer is the source, the third quarter is written, the last is read. */
    for (size_t i = 0; i < count; i++) {
        xfers[2 * i] = t_prepare_one(&link, HAUL_WRITE, i * slot, 2 * half + i * slot, slot);
        xfers[2 * i + 1] =
            t_prepare_one(&link, HAUL_READ, 3 * half + i * slot, half + i * slot, slot);
    }
    for (size_t i = 0; i < 2 * count; i++)
        CHECK_POSTED(haul->xfer_post(xfers[i], NULL));
    for (size_t i = 2 * count; i--;)
        CHECK_OK(haul->xfer_wait(xfers[i], t_timeout()));
    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, 2 * half, own_seed(), 0);
    CHECK_BYTES(link.buf, 2 * half, 2 * half, other_seed(), 0);
}

T_PAIR(list_states_of_a_transfer)
{
    struct t_link link = stalled_link(4096, 0, NULL);
    haul_xfer_t xfer;

    if (!t_initiator)
        return;
    xfer = t_prepare_one(&link, HAUL_READ, 0, 0, 4096);
    CHECK_STATUS(haul->xfer_check(xfer), HAUL_ESTATE);
    CHECK_STATUS(haul->xfer_wait(xfer, HAUL_FOREVER), HAUL_ESTATE);
    CHECK_EQ(t_xfer_info(xfer).status, HAUL_ESTATE);
    CHECK_STR(t_xfer_info(xfer).path, "");

    CHECK_STATUS(haul->xfer_post(xfer, NULL), HAUL_PENDING);
    CHECK_STATUS(haul->xfer_post(xfer, NULL), HAUL_ESTATE);
    CHECK_EQ(t_xfer_info(xfer).status, HAUL_PENDING);
    CHECK_OK(haul->xfer_cancel(xfer));
    CHECK_STATUS(haul->xfer_check(xfer), HAUL_ECANCELED);
    CHECK_STATUS(haul->xfer_wait(xfer, 0), HAUL_ECANCELED);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);

    t_thaw(t_other);
    CHECK_OK(t_run(xfer, NULL));
    CHECK_OK(haul->xfer_cancel(xfer));
    CHECK_OK(haul->xfer_check(xfer));
    CHECK_FILLED(link.buf, T_TARGET_SEED);
}
