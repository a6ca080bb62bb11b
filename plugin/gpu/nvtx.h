/* NVTX ranges, by which a profiler such as Nsight Systems shows transfers on its timeline. */
#ifndef HW_GPU_RANGE_H
#define HW_GPU_RANGE_H

#include <stdbool.h>
#include <stdint.h>

/* Whether a profiler is attached. Never, in a build without the CUDA toolkit's NVTX header. */
bool hw_ranges_wanted(void);
/* Only if they are wanted. Any thread may end the range, unless the result is 0. */
uint64_t hw_range_begin(const char *text);
void hw_range_end(uint64_t range);

#endif
