/* Runs one batch of a direct lane on a GPU. Only in builds with CUDA. */
#ifndef HW_GPU_JOB_H
#define HW_GPU_JOB_H

#include "plugin/engine/lane.h"
#include "plugin/gpu/copy/launch_config.h"

/* The limits of a job: short enough to wait for after a cancel, even with one thread block. */
#define HW_GPU_JOB_BYTES (UINT64_C(4) << 30)
#define HW_GPU_JOB_SEGMENTS (UINT64_C(1) << 21)
#define HW_GPU_JOB_STEPS 4

struct hw_gpu_desc;

/* One launch that is in the stream, and the pinned memory that it reads. */
struct hw_gpu_step {
    struct hw_gpu_flag *done;
    struct hw_gpu_buffer *upload;
};

struct hw_gpu_job {
    struct hw_gpu_device *device;
    struct hw_batch *batch;
    const uint64_t *shifts;
    unsigned traits;
    struct hw_gpu_launch_config config; /* of the latest step */
    struct hw_plan *sorted;             /* see sort.h; or NULL */
    struct hw_cursor cursor;            /* what is not in the stream yet */
    struct hw_gpu_desc *desc;           /* being built */
    struct hw_gpu_step steps[HW_GPU_JOB_STEPS];
    unsigned started;
    unsigned finished;
    int status;
    char error[256];
};

/*
 * Sets up a job for a batch on GPU `device`, and starts nothing. `shifts` has, for each remote
 * region, what to add to its addresses to get ours, and must last as long as the job. `traits` are
 * the hw_gpu_trait bits of their views. Returns a status.
 */
int hw_gpu_job_init(struct hw_gpu_job *job, int device, struct hw_batch *batch,
                    const uint64_t *shifts, unsigned traits);

/*
 * Collects the launches that have finished and, unless `stop` is set, starts the next. It takes
 * some tens of microseconds, and sets `*moved` if it did anything. The caller holds the
 * connection's lock. Returns HAUL_PENDING while copies run; after any other status the job holds no
 * resources.
 */
int hw_gpu_job_advance(struct hw_gpu_job *job, bool stop, bool *moved);

/* Frees the descriptor that a job left in hw_batch.cache. Ignores NULL. Thread-safe. */
void hw_gpu_desc_free(struct hw_gpu_desc *desc);

#endif
