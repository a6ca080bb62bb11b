/* NVTX ranges, by which a profiler such as Nsight Systems shows transfers on its timeline. */
#ifndef HW_GPU_NVTX_H
#define HW_GPU_NVTX_H

#include <stdbool.h>
#include <stdint.h>

/*
 * Returns true if a profiler is attached. It is always false in a build without the CUDA toolkit's
 * NVTX header. Thread-safe.
 */
bool hw_nvtx_enabled(void);

/*
 * Starts a range named `text`, and returns its id. Call it only if hw_nvtx_enabled(). Thread-safe.
 */
uint64_t hw_nvtx_range_begin(const char *text);

/* Ends the range with that id, which must not be 0. Any thread may call it. */
void hw_nvtx_range_end(uint64_t range);

#endif
