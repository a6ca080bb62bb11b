/*
 * Hides the upload of a very long list of pages behind the copy. PCIe needs a seventh as long for
 * the numbers of 2 KiB pages as the GPU needs for their bytes. So only the first numbers are
 * uploaded beforehand, and the kernel that copies those pages fetches the others meanwhile.
 */
#ifndef HW_GPU_OVERLAP_H
#define HW_GPU_OVERLAP_H

#include "plugin/gpu/copy/launch.h"

/* Returns true if a paged copy gains from hw_gpu_launch_overlapped(). */
bool hw_gpu_overlap_suits(const struct hw_gpu_copy *copy);

/*
 * Uploads `head` and `numbers`, and launches `copy`. `numbers` has both arrays of its page numbers,
 * and lies in whole 16-byte vectors of two buffers. The GPU's context must be current (see
 * scope.h). Returns a status.
 */
int hw_gpu_launch_overlapped(const struct hw_gpu_launch_config *config,
                             const struct hw_gpu_copy *copy, struct hw_piece head,
                             struct hw_piece numbers);

#endif
