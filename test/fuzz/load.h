/* Gives the puppet's agent work or a lease, so that its peer's bytes have something to act on. */
#ifndef T_FUZZ_LOAD_H
#define T_FUZZ_LOAD_H

#include "plugin/core/entry/post.h"
#include "test/unit/puppet.h"

#define LEASE 4711 /* as in the stored frames */

/* Opens the lease LEASE, with no expiry. */
static inline void open_lease(void)
{
    if (hw_lease_open(puppet.agent, &(uint64_t){LEASE}, INT64_MAX, 0))
        abort();
}

/* Prepares and posts a transfer of one block. */
static inline void post_one(enum haul_op op, uint32_t flags, uint64_t length, uint32_t post_flags,
                            uint64_t lease)
{
    /* It ends where the region does, so that one byte too many faults. */
    const struct haul_block block = {PUPPET_WRITABLE + PUPPET_REGION_SIZE - length, PUPPET_WRITABLE,
                                     length};
    const struct haul_xfer_params params = {sizeof(params), flags, op, 0, &block, 1};
    const struct haul_post_params post = {sizeof(post), post_flags,
                                          .signal_address = PUPPET_WRITABLE, .lease = lease};
    haul_xfer_t handle;

    if (hw_xfer_prepare(puppet.session, &params, &handle))
        abort();

    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    hw_xfer_post(xfer, &post);
    hw_object_put(&xfer->object);
    puppet_run();
}

/* Posts transfers of several kinds, so that the input has something to answer. */
static inline void post_some(void)
{
    post_one(HAUL_READ, 0, 5, HAUL_POST_EVENT, 0);
    post_one(HAUL_WRITE, 0, 5, HAUL_POST_NOTIFY | HAUL_POST_SIGNAL_ADD, 0);
    post_one(HAUL_READ, 0, 1024, 0, 0);
    post_one(HAUL_WRITE, HAUL_XFER_ONE_SIDED, 5, HAUL_POST_NOTIFY, 0);
    post_one(HAUL_READ, HAUL_XFER_ONE_SIDED, 5, 0, LEASE);
    post_one(HAUL_WRITE, 0, 0, HAUL_POST_SIGNAL_SET, 0);
    post_one(HAUL_WRITE, 0, 5, HAUL_POST_FENCE, 0);
}

#endif
