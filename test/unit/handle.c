/* A handle goes stale when it is retired, and its object lives until the last reference is gone. */
#include "plugin/base/handle.h"

#include "test/support/check.h"

static int destroyed;

static void destroy(struct hw_object *object)
{
    destroyed++;
}

int main(void)
{
    struct hw_object first;
    struct hw_object second;
    uint32_t cursor = 0;

    CHECK_EQ(hw_object_publish(&first, HW_XFER, destroy), HAUL_OK);
    CHECK(hw_object_next(HW_XFER, &cursor) == &first);
    hw_object_put(&first);
    CHECK(!hw_object_find(first.handle, HW_PEER));
    for (int bit = 0; bit < 64; bit++)
        CHECK(!hw_object_find(first.handle ^ UINT64_C(1) << bit, HW_XFER));

    CHECK(hw_object_retire(&first));
    CHECK(!hw_object_retire(&first));
    CHECK(!hw_object_find(first.handle, HW_XFER));
    CHECK_EQ(destroyed, 0);
    hw_object_put(&first);
    CHECK_EQ(destroyed, 1);

    /* The slot is used again, and the old handle must not reach its new object. */
    CHECK_EQ(hw_object_publish(&second, HW_XFER, destroy), HAUL_OK);
    CHECK_EQ(second.handle & 0xfffffff, first.handle & 0xfffffff);
    CHECK(!hw_object_find(first.handle, HW_XFER));
    CHECK(hw_object_find(second.handle, HW_XFER) == &second);
    return 0;
}
