/* What the GPU cases share. */
#ifndef T_GPU_HELPERS_H
#define T_GPU_HELPERS_H

#include <cuda.h>

#include "test/support/support.h"

#define CHUNK (2 * MIB)

/* The extra step lets cuda.h add its version suffix first. */
#define G_TEXT(name) #name
#define G_SYMBOL(name) ((__typeof__(&(name)))t_cuda_symbol(G_TEXT(name)))
#define CU_RESULT(name, ...) G_SYMBOL(name)(__VA_ARGS__)
#define CU(name, ...) CHECK_EQ(CU_RESULT(name, __VA_ARGS__), CUDA_SUCCESS)

/* Makes the primary context current until the case ends. */
void g_enter(void);
bool g_simulated(void);

/* All of these last until the case ends, and need g_enter(). */
CUstream g_stream(void);
struct t_buf *g_pinned(size_t size, uint64_t seed);
struct t_buf *g_pooled(size_t size, uint64_t seed);
/* Chunks of CHUNK bytes in one reservation, which goes on unmapped for one more. */
struct t_buf *g_virtual(size_t chunks, bool exportable, uint64_t seed);

/* Blocks a stream until g_open(). */
struct g_gate;

struct g_gate *g_gate(CUstream stream);
void g_open(struct g_gate *gate);
bool g_is_idle(CUstream stream);

/* As t_link(), with this buffer. */
struct t_link g_link(struct t_buf *buf, const char *options);
/* Runs a transfer that must take this path, and returns its report. */
struct haul_xfer_info g_run(haul_xfer_t xfer, const char *path);

#endif
