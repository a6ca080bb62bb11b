/* Memory that may outlast every agent. Each allocation keeps its GPU open, as an agent does. */
#include <inttypes.h>
#include <stdlib.h>

#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"

/* With a multiple of this the driver takes large pages, and shares them with no other allocation.
 */
#define LARGE_PAGE (2 * HW_MIB)

struct allocation {
    CUdeviceptr address;
    int ordinal;
    LIST_ENTRY(allocation) in_list;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, allocation) allocations;

int hw_gpu_allocate(int ordinal, uint64_t length, uint64_t *address)
{
    if (length > INT64_MAX)
        return hw_no_memory("an allocation on the GPU");

    struct allocation *made = calloc(1, sizeof(*made));
    struct hw_gpu_scope scope;

    if (!made)
        return hw_no_memory("an allocation on the GPU");
    hw_gpu_ref();

    int status = hw_gpu_enter_ordinal(ordinal, &scope);

    if (!status) {
        status = HW_CUDA(MemAlloc, &made->address, hw_round_up(length, LARGE_PAGE));
        hw_gpu_exit(&scope);
    }
    if (status) {
        free(made);
        hw_gpu_unref();
        return hw_fail(status, "%" PRIu64 " bytes on GPU %d: %s", length, ordinal, hw_error());
    }
    made->ordinal = ordinal;
    *address = made->address;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&allocations, made, in_list);
    pthread_mutex_unlock(&lock);
    return HAUL_OK;
}

int hw_gpu_free(uint64_t address)
{
    struct allocation *found;
    struct hw_gpu_scope scope;

    pthread_mutex_lock(&lock);
    LIST_FOREACH(found, &allocations, in_list)
        if (found->address == address)
            break;
    if (found)
        LIST_REMOVE(found, in_list);
    pthread_mutex_unlock(&lock);
    if (!found)
        return hw_fail(HAUL_EINVAL, "0x%" PRIx64 " did not come from gpu_alloc()", address);

    int status = hw_gpu_enter_ordinal(found->ordinal, &scope);

    if (!status) {
        status = HW_CUDA(MemFree, address);
        hw_gpu_exit(&scope);
    }
    free(found);
    hw_gpu_unref();
    return status;
}

void *hw_gpu_pinned_get(int ordinal, uint64_t size, struct hw_gpu_buffer **buffer)
{
    struct hw_gpu_device *device;

    hw_gpu_ref();
    if (!hw_gpu_device(ordinal, &device) && !hw_gpu_buffer_fit(device, HW_GPU_PINNED, size, buffer))
        return hw_pointer((*buffer)->address);
    hw_gpu_unref();
    return NULL;
}

void hw_gpu_pinned_put(struct hw_gpu_buffer *buffer)
{
    if (!buffer)
        return;
    hw_gpu_buffer_put(&buffer);
    hw_gpu_unref();
}
