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
    bool registered; /* pinned, and our own mapping */
    bool exported;   /* a peer may have it open, so it is not freed before its GPU closes */
    LIST_ENTRY(hw_gpu_buffer) in_list;
};

/*
 * Makes `*buffer` hold at least `size` bytes. It may be NULL, and a smaller one is replaced, with
 * the loss of its contents.
 */
int hw_gpu_buffer_fit(struct hw_gpu_device *device, enum hw_gpu_place place, uint64_t size,
                      struct hw_gpu_buffer **buffer);
/* Gives `*buffer` back, if it is not NULL, and stores NULL there. Never waits. */
void hw_gpu_buffer_put(struct hw_gpu_buffer **buffer);
/* Frees one at once, which stalls the GPU. */
void hw_gpu_buffer_free(struct hw_gpu_buffer *buffer);
/* Empties the pool of a device that closes. */
void hw_gpu_buffers_free(struct hw_gpu_device *device);

/*
 * A peer's memory is pinned in pieces that end at multiples of this. Each holds up the program's
 * launches for under a millisecond.
 */
#define HW_GPU_PIN_PIECE (UINT64_C(4) << 20)

/* Pins host memory for all GPUs, at the address that it has. Call it in a scope. */
int hw_gpu_pin(uint64_t address, uint64_t size);

#endif
