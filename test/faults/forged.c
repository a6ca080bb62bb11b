/* The initiator's blob claims more than the target registered. The target must know better. */
#include "test/faults/rig/forge.h"
#include "test/faults/rig/steps.h"

#define QUARTER (SIDE_SIZE / 4)

/* Only the second quarter of its buffer is registered. Returns that region's place in the blob. */
static ptrdiff_t narrow(struct side *target, uint32_t flags)
{
    CHECK_OK(haul->region_deregister(target->region));
    t_region_at(target->agent, target->buf, QUARTER, QUARTER, flags, NULL);
    target->blob = t_export(target->agent, NULL);
    return forge_find(target->blob, target->card.address + QUARTER);
}

static void expect_refusal(const struct side *me, uint32_t op, size_t offset, size_t length)
{
    struct haul_block block = {me->buf->address + offset, me->far.address + offset, length};

    t_context("%s %zu bytes at %zu", op == HAUL_WRITE ? "writing" : "reading", length, offset);
    CHECK(t_run(t_prepare(me->peer, op, &block, 1), T_NOTIFY("done")) < 0);
}

static STEP(reach_outside)
{
    static const size_t ranges[][2] = {
        {0, 64},           {QUARTER - 64, QUARTER}, {2 * QUARTER - 64, 128},
        {2 * QUARTER, 64}, {3 * QUARTER, QUARTER},  {0, 4 * QUARTER}};

    for (size_t i = 0; i < T_COUNT(ranges); i++) {
        expect_refusal(me, HAUL_WRITE, ranges[i][0], ranges[i][1]);
        expect_refusal(me, HAUL_READ, ranges[i][0], ranges[i][1]);
    }
    CHECK_BYTES(me->buf, 0, QUARTER, me->card.seed, 0);
    CHECK_BYTES(me->buf, 2 * QUARTER, 2 * QUARTER, me->card.seed, 2 * QUARTER);
    me->far.counter = me->far.address;
    me->xfer = t_prepare(me->peer, HAUL_WRITE, NULL, 0);
    post(me, 0);
    CHECK(finish(me, 0) < 0);
    return 0;
}

T_CASE(forged_range)
{
    struct side *target = SIDE_HERE("target");
    struct side *initiator = SIDE_APART("initiator");
    ptrdiff_t record = narrow(target, 0);

    forge(target->blob, record + RECORD_ADDRESS, &target->card.address, 8);
    forge(target->blob, record + RECORD_LENGTH, &(uint64_t){SIDE_SIZE}, 8);
    side_load(initiator, target);
    ASK(initiator, reach_outside, 0);
    CHECK_BYTES(target->buf, 0, QUARTER, target->card.seed, 0);
    CHECK_BYTES(target->buf, 2 * QUARTER, 2 * QUARTER, target->card.seed, 2 * QUARTER);
    ASK(target, expect_unannounced, 0);
}

static STEP(write_the_quarter)
{
    struct haul_block block = {me->buf->address, me->far.address + QUARTER, QUARTER};
    int status = t_run(t_prepare(me->peer, HAUL_WRITE, &block, 1), T_NOTIFY("done"));

    /* A forced direct path is refused its key, and has no other to fall back on. */
    if (status == HAUL_ENOPATH)
        CHECK_HAS(haul->last_error(), "read-only");
    else
        CHECK_STATUS(status, arg);
    return 0;
}

/* Flips these bits of the blob's byte at this offset. */
static void check_flip_refused(struct side *target, ptrdiff_t offset, int flip, int status)
{
    struct side *initiator = SIDE_APART("initiator");
    char byte = (char)(((const char *)target->blob.data)[offset] ^ flip);

    forge(target->blob, offset, &byte, 1);
    side_load(initiator, target);
    ASK(initiator, write_the_quarter, status);
    ASK(target, expect_filled, target->card.seed);
    ASK(target, expect_unannounced, 0);
}

T_CASE(forged_right_to_write)
{
    struct side *target = SIDE_HERE("target");
    ptrdiff_t record = narrow(target, HAUL_REGION_READ_ONLY);

    check_flip_refused(target, record + RECORD_FLAGS, HAUL_REGION_READ_ONLY, HAUL_EDENIED);
}

T_CASE(forged_region_id)
{
    struct side *target = SIDE_HERE("target");

    check_flip_refused(target, narrow(target, 0) + RECORD_ID, 0x40, HAUL_EREVOKED);
}

T_CASE(forged_token)
{
    struct side *target = SIDE_HERE("target");

    narrow(target, 0);
    check_flip_refused(target, BLOB_TOKEN + 15, 1, HAUL_EDENIED);
}

static void note_memory(const char *section, const char *item, const char *key, const char *value,
                        void *unknown)
{
    *(int *)unknown += !strcmp(key, "memory") && !strcmp(value, "unknown (9)");
}

/* A later release may have more kinds of memory. Its other regions must still serve. */
T_CASE(forged_kind_of_memory)
{
    struct side *target = SIDE_HERE("target");
    struct side *initiator = SIDE_HERE("initiator");
    struct t_buf *other = t_buf(t_memory(), 4096, 0);
    struct haul_block block = {initiator->buf->address, other->address, 8};
    struct haul_xfer_params params = {sizeof(params), 0, HAUL_WRITE, 0, &block, 1};
    int unknown = 0;

    t_region(target->agent, other);
    target->blob = t_export(target->agent, NULL);
    forge(target->blob, forge_find(target->blob, other->address) + RECORD_MEMORY, &(uint8_t){9}, 1);
    CHECK_OK(haul->blob_describe(target->blob.data, target->blob.length, note_memory, &unknown));
    CHECK_EQ(unknown, 1);
    side_load(initiator, target);
    CHECK_STATUS(haul->xfer_prepare(initiator->peer, &params, &initiator->xfer), HAUL_ERANGE);
    expect_working(initiator, target);
    CHECK_OK(haul->peer_unload(initiator->peer, target->blob.data, target->blob.length));
}

/* A selecting blob whose record is changed to that of another region. Its proof then fits none. */
T_CASE(forged_selection)
{
    for (uint32_t ranges = 0; ranges <= HAUL_BLOB_RANGES; ranges += HAUL_BLOB_RANGES) {
        struct side *target = SIDE_HERE("target");
        struct side *initiator = SIDE_APART("initiator");
        struct t_buf *decoy = t_buf(target->buf->kind, SIDE_SIZE, 0);
        haul_region_t listed = t_region(target->agent, decoy);
        const struct haul_blob_params params = {sizeof(params), HAUL_BLOB_SELECT | ranges, &listed,
                                                1};
        const char *record =
            (char *)target->blob.data + forge_find(target->blob, target->card.address);

        target->blob = t_export(target->agent, &params);
        forge(target->blob, forge_find(target->blob, decoy->address) + RECORD_ID,
              record + RECORD_ID, 24);
        side_load(initiator, target);
        ASK(initiator, reach_outside, 0);
        ASK(initiator, expect_filled, initiator->card.seed);
        ASK(target, expect_filled, target->card.seed);
        ASK(target, expect_unannounced, 0);
    }
}
