/* One allocation of any kind of memory. */
#ifndef TOOL_POOL_H
#define TOOL_POOL_H

#include <stdbool.h>
#include <stdint.h>

#define MAX_GPU 1023

enum memory {
    MEMORY_HOST,
    MEMORY_SHARED,
    MEMORY_PINNED,
    MEMORY_CUDA,
    MEMORY_VMM,
    MEMORY_VMM_PRIVATE,
    MEMORY_COUNT
};

struct pool {
    enum memory memory;
    int gpu;
    uint64_t size;
    char *base;
};

/* Returns whether that kind of memory lies on a GPU. */
static inline bool on_gpu(enum memory memory)
{
    return memory >= MEMORY_CUDA;
}

/* Allocates `size` bytes of that kind of memory, or dies. */
struct pool pool_open(enum memory memory, int gpu, uint64_t size);
/* Does nothing to a zeroed pool. */
void pool_close(struct pool *pool);

/* For the kinds that come from CUDA. The driver starts at the first call. */
void cuda_allocate(struct pool *pool);
/* Frees what cuda_allocate() gave the pool. */
void cuda_free(const struct pool *pool);
/* Copies between any two addresses, and returns when the bytes are there. */
void cuda_copy(int gpu, void *to, const void *from, uint64_t length);

#endif
