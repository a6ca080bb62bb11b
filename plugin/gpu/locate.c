/* Finds out what memory lies behind an address. */
#include <inttypes.h>

#include "plugin/gpu/device.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/share.h"

struct place {
    unsigned type; /* a CUmemorytype, or 0 if CUDA does not know the address */
    int device;
    CUdeviceptr on_device;
    CUdeviceptr start;
    size_t size;
};

static struct place look_up(uint64_t address)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    };
    struct place place = {0};
    void *values[] = {&place.type, &place.device, &place.on_device, &place.start, &place.size};

    /* It fails if the process has not started the driver, and then has only host memory. */
    if (hw_cuda.PointerGetAttributes(HW_COUNT(names), names, values, address))
        place.type = 0;
    return place;
}

/* Virtual memory is mapped chunk by chunk, so there may be holes and chunks of other GPUs. */
static int check_covered(uint64_t address, uint64_t length, int device)
{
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
        at = base + size;
    }
    return HAUL_OK;
}

int hw_gpu_locate(uint64_t address, uint64_t length, int *device)
{
    struct hw_gpu_scope scope;

    *device = -1;
    if (!hw_cuda_adopt())
        return HAUL_OK;

    struct place place = look_up(address);

    if (place.type != CU_MEMORYTYPE_DEVICE)
        return HAUL_OK;

    int status = hw_gpu_enter_ordinal(place.device, &scope);

    if (status)
        return status;
    status = check_covered(address, length, place.device);
    hw_gpu_exit(&scope);
    *device = place.device;
    return status;
}

int hw_gpu_pinned(uint64_t address, uint64_t length, int *device)
{
    struct place place = hw_cuda_adopt() ? look_up(address) : (struct place){0};

    if (place.type != CU_MEMORYTYPE_HOST || !hw_within(address, length, place.start, place.size))
        return hw_fail(HAUL_ENOPATH, "the host memory is not pinned");
    if (place.on_device != address)
        return hw_fail(HAUL_ENOPATH, "the pinned memory has another address on the GPU");
    *device = place.device;
    return HAUL_OK;
}
