/* Creates, exports and maps chunks of virtual memory. */
#include "plugin/gpu/memory/chunk.h"

#include "plugin/base/sys.h"
#include "plugin/base/util.h"
#include "plugin/gpu/device/device.h"

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

int hw_gpu_chunk_create(struct hw_gpu_device *device, uint64_t size, int *fd)
{
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .requestedHandleTypes = DESCRIPTOR,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, device->ordinal}};
    CUmemGenericAllocationHandle handle;
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(device, &scope);

    if (status)
        return status;
    status = HW_CUDA(MemCreate, &handle, size, &kind, 0);
    if (!status) {
        status = HW_CUDA(MemExportToShareableHandle, fd, handle, DESCRIPTOR, 0);
        hw_cuda.MemRelease(handle);
    }
    hw_gpu_exit(&scope);
    *fd = status ? -1 : hw_fd_own(*fd);
    return status;
}

int hw_gpu_chunk_export(uint64_t *at, bool fabric, struct hw_gpu_chunk *chunk)
{
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;
    size_t size;
    int status = HW_CUDA(MemGetAddressRange, &base, &size, *at);

    if (!status)
        status = HW_CUDA(MemRetainAllocationHandle, &handle, hw_pointer(base));
    if (status)
        return status;
    *chunk = (struct hw_gpu_chunk){size, -1};
    if (fabric)
        status =
            HW_CUDA(MemExportToShareableHandle, chunk->fabric, handle, HW_CUDA_HANDLE_FABRIC, 0);
    else
        status = HW_CUDA(MemExportToShareableHandle, &chunk->fd, handle, DESCRIPTOR, 0);
    hw_cuda.MemRelease(handle);
    *at = base + size;
    return status;
}

int hw_gpu_chunk_map(const struct hw_gpu_chunk *chunk, bool fabric, uint64_t address)
{
    CUmemGenericAllocationHandle handle;

    if (!fabric && chunk->fd < 0)
        return hw_fail(HAUL_ERESOURCE, "no descriptor was free for the peer's GPU memory");

    int status = HW_CUDA(MemImportFromShareableHandle, &handle,
                         fabric ? (void *)chunk->fabric : hw_pointer((uint64_t)chunk->fd),
                         fabric ? HW_CUDA_HANDLE_FABRIC : DESCRIPTOR);

    /* It takes an IMEX channel, and says nothing of whether the two GPUs reach each other. */
    if (status && fabric)
        return hw_fail(HAUL_ENOPATH, "its fabric handle cannot be imported: %s", hw_error());
    if (status)
        return status;
    status = HW_CUDA(MemMap, address, chunk->size, 0, handle, 0);
    hw_cuda.MemRelease(handle);
    return status;
}

int hw_gpu_chunks_allow(int device, uint64_t address, uint64_t size)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    return HW_CUDA(MemSetAccess, address, size, &access, 1);
}
