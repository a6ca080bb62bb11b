/* NVTX ranges, by which a profiler such as Nsight Systems shows transfers on its timeline. */
#ifndef HW_GPU_NVTX_H
#define HW_GPU_NVTX_H

#include <stdbool.h>
#include <stdint.h>

/* Whether a profiler is attached. Never, in a build without the CUDA toolkit's NVTX header. */
bool hw_nvtx_enabled(void);
/* Only if they are wanted. Any thread may end the range, unless the result is 0. */
uint64_t hw_nvtx_range_begin(const char *text);
void hw_nvtx_range_end(uint64_t range);

#endif
