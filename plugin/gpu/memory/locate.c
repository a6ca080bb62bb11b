/* Finds out what memory lies behind an address. */
#include <inttypes.h>

#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"

struct place {
    unsigned type; /* a CUmemorytype, or 0 if CUDA does not know the address */
    int device;
    unsigned long long id;
    CUdeviceptr start;
    size_t size;
};

static struct place look_up(uint64_t address)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    };
    struct place place = {0};
    void *values[] = {&place.type, &place.device, &place.id, &place.start, &place.size};

    /* It fails if the process has not started the driver, and then has only host memory. */
    if (hw_cuda.PointerGetAttributes(HW_COUNT(names), names, values, address))
        place.type = 0;
    return place;
}

/* Virtual memory is mapped chunk by chunk, so there may be holes and chunks of other GPUs. */
static int walk_chunks(int device, uint64_t address, uint64_t length, uint64_t *identity)
{
    *identity = 1;
    for (uint64_t at = address; at - address < length;) {
        struct place place = look_up(at);
        CUdeviceptr base;
        size_t size;

        if (place.type != CU_MEMORYTYPE_DEVICE || place.device != device ||
            hw_cuda.MemGetAddressRange(&base, &size, at))
            return hw_fail(HAUL_ERANGE,
                           "the memory of GPU %d at 0x%" PRIx64 " ends after %" PRIu64
                           " of the %" PRIu64 " bytes",
                           device, address, at - address, length);
        /* A new mapping has a larger id than all before it. */
        *identity = hw_max(*identity, place.id + 1);
        at = base + size;
    }
    return HAUL_OK;
}

int hw_gpu_identify(int device, uint64_t address, uint64_t length, uint64_t *identity)
{
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter_ordinal(device, &scope);

    if (status)
        return status;
    status = walk_chunks(device, address, length, identity);
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_locate(uint64_t address, uint64_t length, struct hw_gpu_location *location)
{
    struct place place = hw_cuda_load_if_present() ? look_up(address) : (struct place){0};
    uint64_t identity;

    *location = (struct hw_gpu_location){.device = -1};
    if (place.type == CU_MEMORYTYPE_HOST)
        location->pinned = !hw_gpu_pinned(address, length, &place.device);
    if (place.type != CU_MEMORYTYPE_DEVICE)
        return HAUL_OK;
    location->device = place.device;
    location->movable =
        !hw_cuda_pointer_attribute(address, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) &&
        !hw_cuda_pointer_attribute(address, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) &&
        !hw_cuda_pointer_attribute(address, CU_POINTER_ATTRIBUTE_IS_MANAGED);
    return hw_gpu_identify(place.device, address, length, &identity);
}

int hw_gpu_pinned(uint64_t address, uint64_t length, int *device)
{
    struct place place = hw_cuda_load_if_present() ? look_up(address) : (struct place){0};
    struct hw_gpu_scope scope;

    if (place.type != CU_MEMORYTYPE_HOST || !hw_within(address, length, place.start, place.size))
        return hw_fail(HAUL_ENOPATH, "the host memory is not pinned");

    /* The address on the GPU is that for the current context, and the caller may have none. */
    int status = hw_gpu_enter_ordinal(place.device, &scope);

    if (status)
        return status;

    uint64_t on_device = hw_cuda_pointer_attribute(address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER);

    hw_gpu_exit(&scope);
    if (on_device != address)
        return hw_fail(HAUL_ENOPATH, "the pinned memory has another address on the GPU");
    *device = place.device;
    return HAUL_OK;
}
