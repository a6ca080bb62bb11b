/* Decides whether a job's pages can be copied by tiles, and describes them. See kernel.h. */
#ifndef HW_GPU_TILES_H
#define HW_GPU_TILES_H

#include "plugin/gpu/copy/job.h"
#include "plugin/gpu/kernel.h"

/*
 * Returns the tiles for the rest of a paged job whose `config` is set, or zeros if it must be
 * copied by rows.
 */
struct hw_gpu_tiles hw_gpu_tiles_of(const struct hw_gpu_job *job);

/*
 * Writes the whole description of a copy by tiles into the kernel's arguments, `args`. Returns
 * false if it does not fit.
 */
bool hw_gpu_tiles_pack(const struct hw_gpu_job *job, const struct hw_gpu_tiles *tiles,
                       struct hw_gpu_short_tiles *args);

#endif
