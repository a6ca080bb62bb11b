/* What the GPU cases share. */
#ifndef T_GPU_HELPERS_H
#define T_GPU_HELPERS_H

#include <cuda.h>

#include "test/support/support.h"

#define CHUNK (2 * MIB)
#define G_PRIVATE CU_MEM_HANDLE_TYPE_NONE
#define G_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
#define G_FABRIC ((CUmemAllocationHandleType)8)
#define G_SEED (t_initiator ? T_INITIATOR_SEED : T_TARGET_SEED)

/* The extra step lets cuda.h add its version suffix first. */
#define G_TEXT(name) #name
#define G_SYMBOL(name) ((__typeof__(&(name)))t_cuda_symbol(G_TEXT(name)))
#define CU_RESULT(name, ...) G_SYMBOL(name)(__VA_ARGS__)
#define CU(name, ...) CHECK_EQ(CU_RESULT(name, __VA_ARGS__), CUDA_SUCCESS)

/* Makes the primary context current until the case ends. */
void g_enter(void);
/* Returns whether the driver is the simulated one. */
bool g_simulated(void);

/* Calls one of the counting functions of test/gpu/sim/sim.h. */
unsigned g_sim_count(const char *name);
/* Makes the simulated driver misbehave until the case ends. It skips the case on a real one. */
void g_sim_fault(const char *name);

/* Loads g_spin()'s kernel, which waits for the GPU. */
void g_spin_load(void);
/* Queues a kernel that runs this long, and that may leave no room on any SM. */
void g_spin(CUstream stream, int64_t us, bool fill);

/* Returns a new stream. Like the buffers below, it needs g_enter() and lasts for the case. */
CUstream g_stream(void);
/* Returns a buffer of pinned host memory. */
struct t_buf *g_pinned(size_t size, uint64_t seed);
/* Returns a buffer from cuMemAllocAsync(). */
struct t_buf *g_pooled(size_t size, uint64_t seed);
/* Chunks of CHUNK bytes in one reservation, which goes on unmapped for one more. */
struct t_buf *g_virtual(size_t chunks, CUmemAllocationHandleType export_as, uint64_t seed);
/* Maps new memory for some of its chunks, which must be unmapped. */
void g_map(const struct t_buf *buf, size_t first, size_t count,
           CUmemAllocationHandleType export_as);

/* A word in pinned memory for which a stream waits. */
struct g_flag;

/* Blocks the stream until g_set_flag(). */
struct g_flag *g_block_stream(CUstream stream);
/* Lets the blocked stream go on. */
void g_set_flag(struct g_flag *flag);
/* Returns whether all work on the stream is done. */
bool g_is_idle(CUstream stream);

/* As t_link(), with this buffer. */
struct t_link g_link(struct t_buf *buf, const char *options);
/* Runs a transfer that must take this path, and returns its report. */
struct haul_xfer_info g_run(haul_xfer_t xfer, const char *path);
/* Writes the first half of the buffer and reads the second. `why` is part of the report. */
void g_exchange(struct t_buf *buf, const char *path, const char *why);

#endif
