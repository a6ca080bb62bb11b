/* rdma_buffer.h in a build without CUDA. */
#include "plugin/base/error.h"
#include "plugin/gpu/memory/rdma_buffer.h"

int hw_gpu_rdma_buffer_get(int device, uint64_t size, struct hw_gpu_buffer **buffer,
                           uint64_t *address)
{
    return hw_fail(HAUL_ENOPATH, "Haulway was built without CUDA");
}

void hw_gpu_rdma_buffer_put(struct hw_gpu_buffer *buffer)
{
}
