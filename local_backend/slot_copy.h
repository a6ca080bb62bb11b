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
};

/* One copy runs at a time, so that its slot is free as early as can be. It starts as zeros. */
struct local_slot_copies {
    struct local_slot_copy slots[HW_STAGING_SLOTS];
    struct local_slot_copy *running;
};

/* As hw_pipe_ops.copy_start and copy_poll. */
int local_slot_copy_start(struct local_slot_copies *copies, struct hw_conn *conn, unsigned slot,
                          struct hw_gpu_pack_op *op);
int local_slot_copy_poll(struct local_slot_copies *copies, unsigned slot);
/* None may be under way. */
void local_slot_copies_trim(struct local_slot_copies *copies);

#endif
