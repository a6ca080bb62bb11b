/* Decides whether a job's pages can be copied by tiles, and describes them. See kernel.h. */
#ifndef HW_GPU_TILES_H
#define HW_GPU_TILES_H

#include "plugin/gpu/copy/job.h"
#include "plugin/gpu/kernel.h"

/* The tiles of what is left of a paged job, whose way is chosen; zeros if it must go by rows. */
struct hw_gpu_tiles hw_gpu_tiles_of(const struct hw_gpu_job *job);
/* Writes the whole description of that copy into `args`. False if it does not fit. */
bool hw_gpu_tiles_pack(const struct hw_gpu_job *job, const struct hw_gpu_tiles *tiles,
                       struct hw_gpu_short_tiles *args);

#endif
