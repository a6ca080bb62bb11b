/*
 * The first use of many regions takes work in proportion to their number, however slowly the keys
 * come. The work is counted as the lane's reach() calls: one for each local region that a search
 * for a route goes through.
 */
#include "plugin/core/entry/post.h"
#include "plugin/core/entry/register.h"
#include "test/support/check.h"
#include "test/unit/puppet.h"
#include "test/unit/stored.h"

#define REGIONS 500
#define SLOT 64
#define FIRST_ID 3
#define ID_IN_KEY 10 /* offsets in the stored frames */
#define ID_IN_REVOKE 9

static struct haul_block blocks[REGIONS];

static void open_with_regions(void)
{
    puppet_open(true);
    for (uint64_t i = 0; i < REGIONS; i++) {
        uint64_t address = PUPPET_WRITABLE + i * SLOT;
        struct haul_region_params params = {sizeof(params), 0, hw_pointer(address), SLOT};
        struct hw_extent extent = {FIRST_ID + i, address, SLOT, HAUL_MEMORY_HOST, .device = -1};
        struct hw_region_ref *theirs = hw_region_ref_new(&(struct hw_region_record){extent});
        haul_region_t region;

        CHECK_EQ(hw_region_register(puppet.agent, &params, &region), HAUL_OK);
        CHECK_EQ(hw_region_table_add(&hw_initiator_of(puppet.session)->regions, theirs), HAUL_OK);
        hw_region_ref_put(theirs);
        blocks[i] = (struct haul_block){address, address, SLOT};
    }
}

static struct hw_xfer *post(const struct haul_block *first, size_t count)
{
    struct haul_xfer_params params = {sizeof(params), HAUL_XFER_ONE_SIDED, HAUL_WRITE, 0, first,
                                      count};
    haul_xfer_t handle;

    CHECK_EQ(hw_xfer_prepare(puppet.session, &params, &handle), HAUL_OK);

    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    CHECK_EQ(hw_xfer_post(xfer, &(struct haul_post_params){0}), HAUL_PENDING);
    puppet_run();
    return xfer;
}

static void say_of(const char *name, size_t offset, uint64_t region)
{
    struct stored frame = stored("frames", name);
    uint8_t heard[4096];

    memcpy(frame.bytes + offset, &(uint64_t){FIRST_ID + region}, sizeof(uint64_t));
    puppet_send(frame.bytes, frame.length);
    while (puppet_receive(heard, sizeof(heard)))
        ;
}

static void expect_end(struct hw_xfer *xfer, int status)
{
    CHECK_EQ(hw_xfer_result(xfer), status);
    hw_object_put(&xfer->object);
}

static void test_one_transfer(void)
{
    open_with_regions();

    struct hw_xfer *xfer = post(blocks, REGIONS);

    for (uint64_t i = 0; i < REGIONS; i++) {
        CHECK_EQ(hw_xfer_result(xfer), HAUL_PENDING);
        say_of("key", ID_IN_KEY, i);
    }
    expect_end(xfer, HAUL_OK);
    CHECK(puppet.reaches >= REGIONS && puppet.reaches <= 3 * REGIONS);
    puppet_close();
}

/* Every third region is withdrawn in place of an answer, which must stop its own transfer alone. */
static void test_a_transfer_each(void)
{
    struct hw_xfer *xfers[REGIONS];

    open_with_regions();
    for (size_t i = 0; i < REGIONS; i++)
        xfers[i] = post(&blocks[i], 1);
    for (uint64_t i = REGIONS; i-- > 0;) {
        CHECK_EQ(hw_xfer_result(xfers[i]), HAUL_PENDING);
        if (i % 3)
            say_of("key", ID_IN_KEY, i);
        else
            say_of("revoke", ID_IN_REVOKE, i);
        expect_end(xfers[i], i % 3 ? HAUL_OK : HAUL_EREVOKED);
    }
    CHECK(puppet.reaches >= REGIONS && puppet.reaches <= 3 * REGIONS);
    puppet_close();
}

int main(void)
{
    test_one_transfer();
    test_a_transfer_each();
    return 0;
}
