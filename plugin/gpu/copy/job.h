/* Carries out one batch of a direct lane. Only in builds with CUDA. */
#ifndef HW_GPU_JOB_H
#define HW_GPU_JOB_H

#include "plugin/engine/lane.h"
#include "plugin/gpu/copy/launch_config.h"

/* Short enough to wait for after a cancel, also with one thread block. */
#define HW_GPU_JOB_BYTES (UINT64_C(4) << 30)
#define HW_GPU_JOB_SEGMENTS (UINT64_C(1) << 21)
#define HW_GPU_JOB_STEPS 4

struct hw_gpu_desc;

/* Work in the stream, and the pinned memory that it reads. */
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

/* `shifts` turns each remote region's addresses into ours. It lasts as long as the job. `traits`
 * are those of their views. */
int hw_gpu_job_init(struct hw_gpu_job *job, int device, struct hw_batch *batch,
                    const uint64_t *shifts, unsigned traits);
/*
 * Does some tens of microseconds of work, and sets `*moved` if there was any. After any status but
 * HAUL_PENDING the job is over, and holds nothing. With `stop` it starts no more copies.
 */
int hw_gpu_job_advance(struct hw_gpu_job *job, bool stop, bool *moved);
/* Frees what a job left in hw_batch.cache. */
void hw_gpu_desc_free(struct hw_gpu_desc *desc);

#endif
