/* Copies host memory into a staging buffer's slots and out of them, with the copy threads. */
#ifndef LOCAL_SLOT_COPY_H
#define LOCAL_SLOT_COPY_H

#include "local_backend/copy_threads.h"
#include "plugin/base/array.h"
#include "plugin/gpu/gpu.h"

struct local_slot_copy {
    struct local_job job;
    struct hw_plan plan; /* `local` is where each segment goes, and `remote` where it comes from */
    struct hw_array segs;
    enum hw_copy_mode mode;
    int status;
    bool submitted; /* the copy threads have it */
};

/*
 * The copies of one staging buffer; it starts as zeros. A copy starts when the earlier ones have no
 * slice left to hand out, so that their slots are free as early as possible.
 */
struct local_slot_copies {
    struct local_slot_copy slots[HW_MAX_SLOTS];
    struct local_slot_copy *pending[HW_MAX_SLOTS]; /* the oldest first */
    unsigned pending_count;
};

/*
 * Implements hw_staging_ops.copy_start(): lists the pieces of `op`, and queues their copy. The
 * caller holds the connection's lock. Returns a status, which is HAUL_EIO if the slot is in use.
 */
int local_slot_copy_start(struct local_slot_copies *copies, struct hw_conn *conn, unsigned slot,
                          struct hw_gpu_pack_op *op);

/*
 * Implements hw_staging_ops.copy_poll(): copies one slice of the oldest copy that has any. The
 * caller holds the connection's lock. Returns HAUL_PENDING until the copy for `slot` has ended,
 * then its status.
 */
int local_slot_copy_poll(struct local_slot_copies *copies, unsigned slot);

/* Frees the lists of pieces. No copy may be under way. The caller holds the connection's lock. */
void local_slot_copies_trim(struct local_slot_copies *copies);

#endif
