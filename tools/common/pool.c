/* Allocates and frees a pool of any kind of memory. */
#include "tools/common/pool.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/common/tool.h"

struct pool pool_open(enum memory memory, int gpu, uint64_t size)
{
    struct pool pool = {.memory = memory, .gpu = gpu, .size = size};
    void *base = NULL;

    if (memory >= MEMORY_PINNED) {
        cuda_allocate(&pool);
        return pool;
    }
    if (memory == MEMORY_SHARED)
        must(haul->mem_alloc(size, -1, &base), "allocate shared memory");
    else if (posix_memalign(&base, 4096, size))
        die("out of memory for a pool of %" PRIu64 " bytes", size);
    pool.base = base;
    return pool;
}

void pool_close(struct pool *pool)
{
    if (pool->memory == MEMORY_HOST)
        free(pool->base);
    else if (pool->memory == MEMORY_SHARED)
        must(haul->mem_free(pool->base), "free shared memory");
    else
        cuda_free(pool);
    *pool = (struct pool){0};
}
