/* Counts the users of each open CUDA IPC handle. */
#include "plugin/gpu/memory/ipc_handle.h"

#include <stdlib.h>
#include <string.h>

/* An open handle. It is found by its bytes, which differ for a new allocation at an old address. */
struct hw_gpu_import {
    CUipcMemHandle handle;
    CUdeviceptr address;
    unsigned users;
    struct hw_index_node by_handle; /* `major` is the handle's hash, which others may share */
    struct hw_index_node by_address;
};

static uint64_t hash_of(const CUipcMemHandle *handle)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < sizeof(handle->reserved); i++)
        hash = hash * 1000003 + (uint8_t)handle->reserved[i];
    return hash;
}

static struct hw_gpu_import *find(const struct hw_gpu_device *device, const CUipcMemHandle *handle)
{
    struct hw_index_node *node = hw_index_first_of(&device->imports_by_handle, hash_of(handle), 0);

    for (; node; node = hw_index_next_of(node)) {
        struct hw_gpu_import *import = HW_CONTAINER(node, struct hw_gpu_import, by_handle);

        if (!memcmp(import->handle.reserved, handle->reserved, sizeof(handle->reserved)))
            return import;
    }
    return NULL;
}

int hw_gpu_ipc_handle_open(struct hw_gpu_device *device, const CUipcMemHandle *handle,
                           CUdeviceptr *address)
{
    struct hw_gpu_import *import = find(device, handle);

    if (!import) {
        import = calloc(1, sizeof(*import));
        if (!import)
            return hw_no_memory("a view of GPU memory");

        int status = HW_CUDA(IpcOpenMemHandle, &import->address, *handle,
                             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

        if (status) {
            free(import);
            return status;
        }
        import->handle = *handle;
        hw_index_add(&device->imports_by_handle, &import->by_handle, hash_of(handle),
                     (uintptr_t)import);
        hw_index_add(&device->imports_by_address, &import->by_address, import->address,
                     (uintptr_t)import);
    }
    import->users++;
    *address = import->address;
    return HAUL_OK;
}

void hw_gpu_ipc_handle_close(struct hw_gpu_device *device, CUdeviceptr address)
{
    struct hw_gpu_import *import =
        HW_INDEX_OWNER(hw_index_first_of(&device->imports_by_address, address, 0),
                       struct hw_gpu_import, by_address);

    if (!import || --import->users)
        return;
    hw_cuda.IpcCloseMemHandle(address);
    hw_index_remove(&device->imports_by_handle, &import->by_handle);
    hw_index_remove(&device->imports_by_address, &import->by_address);
    free(import);
}
