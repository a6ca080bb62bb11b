/* Turns a staged payload into a job for the copy threads. */
#include "local_backend/slot_copy.h"

#include "local_backend/state.h"

#define SLICE_BYTES (128 * HW_KIB)
#define SLICE_SEGMENTS 256

static struct local_threads *threads_of(const struct local_slot_copy *copy)
{
    return &local_engine_of(copy->job.conn)->threads;
}

static int copy_slice(struct local_job *job, struct hw_cursor slice)
{
    struct hw_piece pieces[SLICE_SEGMENTS];
    struct hw_seg seg;

    while (slice.left) {
        size_t count = 0;

        while (count < SLICE_SEGMENTS && hw_cursor_next(&slice, UINT64_MAX, &seg))
            pieces[count++] = (struct hw_piece){seg.local, seg.remote, seg.length};
        hw_copy(pieces, count, HW_CONTAINER(job, struct local_slot_copy, job)->mode);
    }
    return HAUL_OK;
}

static void submit(struct local_slot_copy *copy)
{
    if (!copy->submitted)
        local_threads_submit(threads_of(copy), &copy->job,
                             (unsigned)(copy->plan.bytes / SLICE_BYTES / 2));
    copy->submitted = true;
}

int local_slot_copy_start(struct local_slot_copies *copies, struct hw_conn *conn, unsigned slot,
                          struct hw_gpu_pack_op *op)
{
    struct local_slot_copy *copy = &copies->slots[slot];
    struct hw_plan *plan = &copy->plan;
    struct hw_piece pieces[SLICE_SEGMENTS];
    size_t count;

    if (copy->status == HAUL_PENDING)
        return hw_fail(HAUL_EIO, "the peer named a slot that is in use");
    if (!hw_array_reserve(&copy->segs, op->count, sizeof(struct hw_seg)))
        return hw_no_memory("a staged copy");
    *plan = (struct hw_plan){.segs = copy->segs.items};
    while ((count = op->next(op, pieces, hw_min(SLICE_SEGMENTS, op->count - plan->seg_count)))) {
        for (size_t i = 0; i < count; i++) {
            plan->segs[plan->seg_count++] =
                (struct hw_seg){pieces[i].to, pieces[i].from, pieces[i].length};
            plan->bytes += pieces[i].length;
        }
    }
    /* Only a GPU reads the slot, and whoever fills whole slots has more than a cache can hold. */
    copy->mode = plan->bytes >= HW_MIB ? HW_COPY_STREAMING : HW_COPY_CACHED;
    copy->job =
        (struct local_job){copy_slice, conn, SLICE_BYTES, SLICE_SEGMENTS, hw_cursor_start(plan)};
    copy->status = plan->bytes ? HAUL_PENDING : HAUL_OK;
    copy->submitted = false;
    if (plan->bytes)
        copies->pending[copies->pending_count++] = copy;
    if (copies->pending_count == 1)
        submit(copies->pending[0]);
    return HAUL_OK;
}

int local_slot_copy_poll(struct local_slot_copies *copies, unsigned slot)
{
    unsigned kept = 0;
    bool helped = false;

    for (unsigned i = 0; i < copies->pending_count; i++) {
        struct local_slot_copy *copy = copies->pending[i];

        if (!helped) {
            submit(copy);
            helped = local_threads_help(threads_of(copy), &copy->job);
            copy->status = local_threads_status(threads_of(copy), &copy->job);
        }
        if (copy->status == HAUL_PENDING)
            copies->pending[kept++] = copy;
    }
    copies->pending_count = kept;
    return copies->slots[slot].status;
}

void local_slot_copies_trim(struct local_slot_copies *copies)
{
    for (unsigned i = 0; i < HW_MAX_SLOTS; i++)
        hw_array_free(&copies->slots[i].segs);
}
