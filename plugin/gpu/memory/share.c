/* Exports a range of this process's GPU memory, and encodes the description that a peer maps. */
#include "plugin/gpu/memory/share.h"

#include "plugin/base/util.h"
#include "plugin/gpu/device/device.h"

static int share_handle(uint64_t address, uint64_t length, struct hw_gpu_share *share)
{
    CUipcMemHandle handle;

    _Static_assert(sizeof(handle) == sizeof(share->handle), "a share holds an IPC handle");
    if (!hw_within(address, length, share->base, share->size))
        return hw_fail(HAUL_ENOPATH, "the region spans several CUDA allocations");

    int status = HW_CUDA(IpcGetMemHandle, &handle, share->base);

    if (!status)
        memcpy(share->handle, &handle, sizeof(handle));
    share->kind = HW_GPU_SHARE_HANDLE;
    return status;
}

static int share_chunks(uint64_t address, uint64_t length, struct hw_gpu_share *share)
{
    uint64_t types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | HW_CUDA_HANDLE_FABRIC;

    for (uint64_t at = address; at - address < length; at = share->base + share->size) {
        CUdeviceptr base;
        size_t size;

        types &= hw_cuda_pointer_attribute(at, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES);
        if (!types)
            return hw_fail(HAUL_ENOPATH, "the memory cannot be exported: it was created without "
                                         "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR or _FABRIC");

        int status = HW_CUDA(MemGetAddressRange, &base, &size, at);

        if (status)
            return status;
        share->size = base + size - share->base;
    }
    share->kind = types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? HW_GPU_SHARE_CHUNKS
                                                                   : HW_GPU_SHARE_FABRIC;
    return HAUL_OK;
}

static int export_range(uint64_t address, uint64_t length, struct hw_gpu_share *share)
{
    CUdeviceptr base;
    size_t size;
    int status = HW_CUDA(MemGetAddressRange, &base, &size, address);

    if (status)
        return status;
    share->base = base;
    share->size = size;
    if (hw_cuda_pointer_attribute(address, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE))
        return hw_fail(HAUL_ENOPATH, "the memory cannot be exported: it is from cudaMallocAsync");
    if (hw_cuda_pointer_attribute(address, CU_POINTER_ATTRIBUTE_IS_MANAGED))
        return hw_fail(HAUL_ENOPATH, "the memory cannot be exported: it is managed");
    if (hw_cuda_pointer_attribute(address, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE))
        return share_handle(address, length, share);
    return share_chunks(address, length, share);
}

int hw_gpu_share(int device, uint64_t address, uint64_t length, bool same_process,
                 struct hw_gpu_share *share)
{
    struct hw_gpu_scope scope;

    *share = (struct hw_gpu_share){HW_GPU_SHARE_ADDRESS, device, address, length};
    if (same_process)
        return HAUL_OK;

    int status = hw_gpu_enter_ordinal(device, &scope);

    if (status)
        return status;
    status = export_range(address, length, share);
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_share_chunks(int device, uint64_t address, uint64_t length, bool fabric,
                        struct hw_gpu_chunk chunks[HW_GPU_MAX_CHUNKS], unsigned *count)
{
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter_ordinal(device, &scope);

    *count = 0;
    if (status)
        return status;
    for (uint64_t at = address; !status && at - address < length && *count < HW_GPU_MAX_CHUNKS;) {
        status = hw_gpu_chunk_export(&at, fabric, &chunks[*count]);
        *count += !status;
    }
    hw_gpu_exit(&scope);
    /*
     * When descriptors run short, report the chunks that we have: the peer asks again for the rest.
     */
    return *count ? HAUL_OK : status;
}

void hw_gpu_share_put(struct hw_writer *out, const struct hw_gpu_share *share)
{
    hw_put_int(out, share->kind, 1);
    hw_put_int(out, (uint64_t)share->device, 4);
    hw_put_int(out, share->base, 8);
    hw_put_int(out, share->size, 8);
    hw_put(out, share->handle, sizeof(share->handle));
}

int hw_gpu_share_get(struct hw_reader *in, bool same_process, struct hw_gpu_share *share)
{
    share->kind = (enum hw_gpu_share_kind)hw_get_int(in, 1);
    share->device = (int)hw_get_int(in, 4);
    share->base = hw_get_int(in, 8);
    share->size = hw_get_int(in, 8);
    hw_get(in, share->handle, sizeof(share->handle));

    /* Only our own process may hand us a bare address. */
    bool known = (share->kind >= HW_GPU_SHARE_HANDLE && share->kind <= HW_GPU_SHARE_HOST) ||
                 (share->kind == HW_GPU_SHARE_ADDRESS && same_process);

    if (in->bad || !known || !share->size || share->base + share->size < share->base)
        return hw_fail(HAUL_EIO, "the peer described its GPU memory in an unknown way");
    return HAUL_OK;
}
