/* Pooled GPU memory and pinned host memory. Allocating is slow, and freeing stalls the GPU. */
#ifndef HW_GPU_BUFFER_H
#define HW_GPU_BUFFER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct hw_gpu_device;

enum hw_gpu_place { HW_GPU_ON_DEVICE, HW_GPU_PINNED };

struct hw_gpu_buffer {
    uint64_t address;
    uint64_t size;
    enum hw_gpu_place place;
    struct hw_gpu_device *device;
    bool registered; /* pinned by cuMemHostRegister(), not from cuMemHostAlloc() */
    bool exported;   /* a peer may have it open, so it is not freed before its GPU closes */
    LIST_ENTRY(hw_gpu_buffer) in_list;
};

/*
 * Makes `*buffer` hold at least `size` bytes, from the pool or by allocating. `*buffer` may be
 * NULL; a smaller one is replaced, and its contents are lost. Takes the device's `lock`. Returns a
 * status.
 */
int hw_gpu_buffer_fit(struct hw_gpu_device *device, enum hw_gpu_place place, uint64_t size,
                      struct hw_gpu_buffer **buffer);

/*
 * Returns `*buffer` to the pool, unless it is NULL, and stores NULL there. It never waits for the
 * GPU. Takes the device's `lock`.
 */
void hw_gpu_buffer_put(struct hw_gpu_buffer **buffer);

/* Frees a buffer that is not in the pool, at once. That stalls the GPU. Needs no lock. */
void hw_gpu_buffer_free(struct hw_gpu_buffer *buffer);

/*
 * Puts a small buffer of each size and place into the pool, once, so that a first copy need not
 * allocate. Only the worker calls it. A failure is left for that copy to meet.
 */
void hw_gpu_buffers_stock(struct hw_gpu_device *device);

/* Frees the pooled buffers of a device that is closing, and that no other thread uses. */
void hw_gpu_buffers_free(struct hw_gpu_device *device);

/*
 * A peer's memory is pinned in pieces that end at multiples of this. Pinning one blocks the
 * program's launches for under a millisecond.
 */
#define HW_GPU_PIN_PIECE (UINT64_C(4) << 20)

/*
 * Pins host memory for all GPUs, which must see it at the same address. The GPU's context must be
 * current (see scope.h). Returns a status.
 */
int hw_gpu_pin(uint64_t address, uint64_t size);

#endif
