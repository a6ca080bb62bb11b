/*
 * Chunks of virtual memory. The driver counts who holds one, so each side lets go when it likes,
 * and doing so stalls no kernel.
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

/* New GPU memory, which lives as long as `*fd` or a mapping of it. */
int hw_gpu_chunk_create(struct hw_gpu_device *device, uint64_t size, int *fd);

/* These run in a scope. */

/* Exports the chunk that holds `*at`, and moves that to its end. */
int hw_gpu_chunk_export(uint64_t *at, bool fabric, struct hw_gpu_chunk *chunk);
/* Maps it in a reserved range. */
int hw_gpu_chunk_map(const struct hw_gpu_chunk *chunk, bool fabric, uint64_t address);
int hw_gpu_chunks_allow(int device, uint64_t address, uint64_t size);

#endif
