/* What a NIC needs to reach GPU memory. */
#include <ctype.h>

#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"

int hw_gpu_dmabuf(int device, uint64_t address, uint64_t length, int *fd)
{
    struct hw_gpu_scope scope;
    unsigned on = 1;
    int status = hw_gpu_enter_ordinal(device, &scope);

    if (status)
        return status;
    /* Makes the host's cuMemcpy() finish before it returns. Virtual memory has no such setting. */
    hw_cuda.PointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
    if (hw_cuda_attribute(scope.device->handle, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        status = HW_CUDA(MemGetHandleForAddressRange, fd, address, length,
                         CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    else
        status = hw_fail(HAUL_ENOPATH, "GPU %d or its kernel driver has no dma-buf", device);
    hw_gpu_exit(&scope);
    return status;
}

bool hw_gpu_rdma_needs_flush(int device)
{
    CUdevice handle;

    return hw_cuda_load() || hw_cuda.DeviceGet(&handle, device) ||
           hw_cuda_attribute(handle, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
               CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
}

int hw_gpu_rdma_check(int device)
{
    CUdevice handle;

    if (!hw_cuda_load_if_present() || hw_cuda.DeviceGet(&handle, device) ||
        !hw_gpu_rdma_needs_flush(device) ||
        hw_cuda_attribute(handle, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
            CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST)
        return HAUL_OK;
    return hw_fail(HAUL_ENOPATH,
                   "GPU %d needs a NIC's writes flushed, and its driver cannot do that", device);
}

int hw_gpu_rdma_flush(int device)
{
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter_ordinal(device, &scope);

    if (status)
        return status;
    status = HW_CUDA(FlushGPUDirectRDMAWrites, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                     CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_rdma_buffer_get(int device, uint64_t size, struct hw_gpu_buffer **buffer,
                           uint64_t *address)
{
    struct hw_gpu_device *gpu;
    int status = hw_gpu_device(device, &gpu);

    if (!status)
        status = hw_gpu_buffer_fit(gpu, HW_GPU_ON_DEVICE, size, buffer);
    if (!status)
        *address = (*buffer)->address;
    return status;
}

void hw_gpu_rdma_buffer_put(struct hw_gpu_buffer *buffer)
{
    hw_gpu_buffer_put(&buffer);
}

int hw_gpu_pci_address(int device, char out[16])
{
    CUdevice handle;
    int status = hw_cuda_load();

    if (!status)
        status = HW_CUDA(DeviceGet, &handle, device);
    if (!status)
        status = HW_CUDA(DeviceGetPCIBusId, out, 16, handle);
    for (char *at = out; !status && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return status;
}
