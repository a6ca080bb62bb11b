/* GPU memory of the library's own, for a NIC to register. */
#ifndef HW_GPU_RDMA_BUFFER_H
#define HW_GPU_RDMA_BUFFER_H

#include <stdint.h>

struct hw_gpu_buffer;

/* It may wait for the GPU. */
int hw_gpu_rdma_buffer_get(int device, uint64_t size, struct hw_gpu_buffer **buffer,
                           uint64_t *address);
void hw_gpu_rdma_buffer_put(struct hw_gpu_buffer *buffer);

#endif
