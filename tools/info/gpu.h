/* Runs the test's kernels on this process's one GPU. Each call dies if the driver fails. */
#ifndef INFO_GPU_H
#define INFO_GPU_H

#include "tools/common/pool.h"
#include "tools/common/tool.h"
#include "tools/info/kernel.h"

/* Loads the kernels. The other calls come after it. */
void gpu_open(haul_agent_t agent, int gpu);
/*
 * Starts a kernel that compares the start of the pool with the seed's pattern, as soon as the
 * counter reaches `value`. Without a counter it waits for gpu_finish(). It gives up after
 * `seconds`. Returns once the kernel runs.
 */
void gpu_watch(const struct pool *pool, uint64_t bytes, uint64_t seed, const void *counter,
               uint64_t value, double seconds);
/* Starts a kernel that keeps all SMs and that memory busy, and returns once it runs. */
void gpu_keep_busy(void *scratch, uint64_t bytes);
/* Tells the kernel to go on, waits for its end, and returns what it has found. */
struct kernel_board gpu_finish(void);
/* Returns the GB/s of the driver's copies from the pool to other memory of its GPU. */
double gpu_copy_gbps(const struct pool *from);

#endif
