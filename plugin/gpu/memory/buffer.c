/* Allocates GPU and pinned buffers in size classes, and keeps idle ones for the next user. */
#include "plugin/gpu/memory/buffer.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "plugin/base/util.h"
#include "plugin/gpu/device/device.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define MIN_SIZE (16 * HW_KIB)
#define MAX_DRIVER_SIZE (256 * HW_KIB)
#define MAX_IDLE_BYTES (256 * HW_MIB)

int hw_gpu_pin(uint64_t address, uint64_t size)
{
    /* The driver keeps the program's launches out while it pins, so it must not fault pages in. */
    madvise(hw_pointer(address), size, MADV_POPULATE_WRITE);

    int status = HW_CUDA(MemHostRegister, hw_pointer(address), size,
                         CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);

    if (status)
        return status;
    if (hw_cuda_pointer_attribute(address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER) == address)
        return HAUL_OK;
    hw_cuda.MemHostUnregister(hw_pointer(address));
    return hw_fail(HAUL_ENOPATH, "pinned memory gets another address on this GPU");
}

void hw_gpu_buffer_free(struct hw_gpu_buffer *buffer)
{
    struct hw_gpu_scope scope;

    if (!hw_gpu_enter(buffer->device, &scope)) {
        if (buffer->place == HW_GPU_ON_DEVICE)
            hw_cuda.MemFree(buffer->address);
        else if (!buffer->registered)
            hw_cuda.MemFreeHost(hw_pointer(buffer->address));
        else if (!hw_cuda.MemHostUnregister(hw_pointer(buffer->address)))
            munmap(hw_pointer(buffer->address), buffer->size);
        hw_gpu_exit(&scope);
    }
    free(buffer);
}

/* cuMemHostAlloc() holds up the program's launches five times as long, so it serves small sizes. */
static int allocate_pinned(struct hw_gpu_buffer *buffer, void **host)
{
    if (buffer->size > MAX_DRIVER_SIZE) {
        *host = mmap(NULL, buffer->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (*host == MAP_FAILED)
            return hw_no_memory("a pinned buffer");
        buffer->registered = !hw_gpu_pin((uintptr_t)*host, buffer->size);
        if (buffer->registered)
            return HAUL_OK;
        munmap(*host, buffer->size);
    }
    return HW_CUDA(MemHostAlloc, host, buffer->size,
                   CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
}

static int allocate(struct hw_gpu_buffer *buffer)
{
    struct hw_gpu_scope scope;
    CUdeviceptr address = 0;
    void *host = NULL;
    int status = hw_gpu_enter(buffer->device, &scope);

    if (status)
        return status;
    if (buffer->place == HW_GPU_PINNED)
        status = allocate_pinned(buffer, &host);
    else
        status = HW_CUDA(MemAlloc, &address, buffer->size);
    hw_gpu_exit(&scope);
    buffer->address = host ? (uintptr_t)host : address;
    return status;
}

/* What a buffer counts in hw_gpu_device.idle_bytes. */
static uint64_t weight(const struct hw_gpu_buffer *buffer)
{
    return buffer->exported ? 0 : buffer->size;
}

static struct hw_gpu_buffer *take_idle(struct hw_gpu_device *device, enum hw_gpu_place place,
                                       uint64_t size)
{
    struct hw_gpu_buffer *buffer;

    pthread_mutex_lock(&device->lock);
    LIST_FOREACH(buffer, &device->idle_buffers, in_list)
        if (buffer->place == place && buffer->size == size)
            break;
    if (buffer) {
        LIST_REMOVE(buffer, in_list);
        device->idle_bytes -= weight(buffer);
    }
    pthread_mutex_unlock(&device->lock);
    return buffer;
}

static uint64_t size_class(uint64_t size)
{
    return size <= MIN_SIZE ? MIN_SIZE : UINT64_C(2) << (63 - __builtin_clzll(size - 1));
}

int hw_gpu_buffer_fit(struct hw_gpu_device *device, enum hw_gpu_place place, uint64_t size,
                      struct hw_gpu_buffer **buffer)
{
    if (*buffer && (*buffer)->size >= size)
        return HAUL_OK;
    hw_gpu_buffer_put(buffer);
    size = size_class(size);
    *buffer = take_idle(device, place, size);
    if (*buffer)
        return HAUL_OK;

    struct hw_gpu_buffer *made = malloc(sizeof(*made));

    if (!made)
        return hw_no_memory("a GPU buffer");
    *made = (struct hw_gpu_buffer){.size = size, .place = place, .device = device};

    int status = allocate(made);

    if (status)
        free(made);
    else
        *buffer = made;
    return status;
}

/* Frees the buffer that has been idle the longest. Until then, the excess can still be reused. */
static void trim(struct hw_gpu_task *task)
{
    struct hw_gpu_device *device = task->stalls;
    struct hw_gpu_buffer *oldest = NULL;
    struct hw_gpu_buffer *buffer;

    pthread_mutex_lock(&device->lock);
    LIST_FOREACH(buffer, &device->idle_buffers, in_list)
        if (weight(buffer) && device->idle_bytes > MAX_IDLE_BYTES)
            oldest = buffer;
    if (oldest) {
        LIST_REMOVE(oldest, in_list);
        device->idle_bytes -= oldest->size;
    }
    device->trimming = oldest;
    pthread_mutex_unlock(&device->lock);
    if (oldest) {
        hw_gpu_buffer_free(oldest);
        hw_gpu_worker_submit(task);
    }
}

void hw_gpu_buffer_put(struct hw_gpu_buffer **buffer)
{
    struct hw_gpu_buffer *idle = *buffer;

    if (!idle)
        return;
    *buffer = NULL;

    struct hw_gpu_device *device = idle->device;

    pthread_mutex_lock(&device->lock);
    LIST_INSERT_HEAD(&device->idle_buffers, idle, in_list);
    device->idle_bytes += weight(idle);

    bool start = device->idle_bytes > MAX_IDLE_BYTES && !device->trimming;

    device->trimming |= start;
    pthread_mutex_unlock(&device->lock);
    if (start) {
        device->trim = (struct hw_gpu_task){trim, device};
        hw_gpu_worker_submit(&device->trim);
    }
}

void hw_gpu_buffers_stock(struct hw_gpu_device *device)
{
    for (int place = HW_GPU_ON_DEVICE; place <= HW_GPU_PINNED && !device->stocked; place++) {
        struct hw_gpu_buffer *buffer = NULL;

        for (uint64_t size = MIN_SIZE; size <= MAX_DRIVER_SIZE; size *= 2)
            hw_gpu_buffer_fit(device, place, size, &buffer);
        hw_gpu_buffer_put(&buffer);
    }
    device->stocked = true;
}

void hw_gpu_buffers_free(struct hw_gpu_device *device)
{
    struct hw_gpu_buffer *next;

    for (struct hw_gpu_buffer *buffer = LIST_FIRST(&device->idle_buffers); buffer; buffer = next) {
        next = LIST_NEXT(buffer, in_list);
        hw_gpu_buffer_free(buffer);
    }
}
