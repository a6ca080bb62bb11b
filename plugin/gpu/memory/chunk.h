/*
 * Chunks of GPU memory from cuMemCreate(). The driver counts the references to one, so each process
 * can release it at any time, and doing so stalls no kernel. No function needs a lock.
 */
#ifndef HW_GPU_CHUNK_H
#define HW_GPU_CHUNK_H

#include <stdbool.h>
#include <stdint.h>

struct hw_gpu_device;

/* An exported chunk: a descriptor, or if that is -1 perhaps a fabric handle. */
struct hw_gpu_chunk {
    uint64_t size;
    int fd;
    uint8_t fabric[64];
};

/*
 * Allocates GPU memory and exports it as `*fd`. The memory lives as long as that descriptor or a
 * mapping of it. Returns a status.
 */
int hw_gpu_chunk_create(struct hw_gpu_device *device, uint64_t size, int *fd);

/*
 * Exports the chunk that holds the address `*at`, as a fabric handle or a descriptor, and advances
 * `*at` to its end. The GPU's context must be current (see scope.h). Returns a status.
 */
int hw_gpu_chunk_export(uint64_t *at, bool fabric, struct hw_gpu_chunk *chunk);

/*
 * Imports a chunk and maps it at `address`, in a range that the caller has reserved. The GPU's
 * context must be current (see scope.h). Returns a status.
 */
int hw_gpu_chunk_map(const struct hw_gpu_chunk *chunk, bool fabric, uint64_t address);

/*
 * Lets GPU `device` read and write a range of mapped chunks. The GPU's context must be current (see
 * scope.h). Returns a status.
 */
int hw_gpu_chunks_allow(int device, uint64_t address, uint64_t size);

#endif
