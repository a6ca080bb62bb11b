/* Sync buffers, and the device guards in them. */
#include <stdlib.h>
#include <string.h>

#include "plugin/gpu/copy/launch.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"

struct sync_buffer {
    struct hw_gpu_sync_buffer public;
    struct hw_gpu_device *device;
    struct hw_gpu_buffer *on_gpu;
    struct hw_gpu_buffer *pinned;
    struct hw_gpu_task free_task;
};

struct hw_gpu_device_guard {
    struct hw_gpu_flag *flag;
    uint64_t address;
    bool asked; /* the status is stored, and a read is out */
};

static struct sync_buffer *sync_buffer_of(const struct hw_gpu_sync_buffer *public)
{
    return HW_CONTAINER(public, struct sync_buffer, public);
}

int hw_gpu_sync_buffer_write(struct hw_gpu_sync_buffer *sync_buffer, uint64_t offset,
                             const void *data, size_t length)
{
    struct hw_gpu_device *device = sync_buffer_of(sync_buffer)->device;
    struct hw_gpu_buffer *bounce = NULL;
    struct hw_gpu_flag *flag = NULL;
    int status = hw_gpu_buffer_fit(device, HW_GPU_PINNED, length, &bounce);

    if (!status)
        status = hw_gpu_flag_get(device, &flag);
    if (!status && data)
        memcpy(hw_pointer(bounce->address), data, length);
    else if (!status)
        memset(hw_pointer(bounce->address), 0, length);
    if (!status)
        status = hw_gpu_copy_small(
            flag, (struct hw_piece){sync_buffer->on_gpu + offset, bounce->address, length});
    if (!status)
        status = hw_gpu_flag_wait(flag);
    hw_gpu_flag_put(flag);
    hw_gpu_buffer_put(&bounce);
    return status;
}

int hw_gpu_sync_buffer_open(int device, size_t gpu_size, size_t host_size,
                            struct hw_gpu_sync_buffer **out)
{
    struct sync_buffer *sync_buffer = calloc(1, sizeof(*sync_buffer));
    int status =
        sync_buffer ? hw_gpu_device(device, &sync_buffer->device) : hw_no_memory("kernels' words");

    if (!status)
        status = hw_gpu_buffer_fit(sync_buffer->device, HW_GPU_ON_DEVICE, gpu_size,
                                   &sync_buffer->on_gpu);
    if (!status)
        status =
            hw_gpu_buffer_fit(sync_buffer->device, HW_GPU_PINNED, host_size, &sync_buffer->pinned);
    if (!status) {
        sync_buffer->public = (struct hw_gpu_sync_buffer){device, sync_buffer->on_gpu->address,
                                                          hw_pointer(sync_buffer->pinned->address)};
        memset(sync_buffer->public.on_host, 0, host_size);
        status = hw_gpu_sync_buffer_write(&sync_buffer->public, 0, NULL, gpu_size);
    }
    if (!status) {
        *out = &sync_buffer->public;
    } else if (sync_buffer) {
        hw_gpu_buffer_put(&sync_buffer->on_gpu);
        hw_gpu_buffer_put(&sync_buffer->pinned);
        free(sync_buffer);
    }
    return status;
}

static void run_free(struct hw_gpu_task *task)
{
    struct sync_buffer *sync_buffer = HW_CONTAINER(task, struct sync_buffer, free_task);

    hw_gpu_buffer_free(sync_buffer->on_gpu);
    hw_gpu_buffer_free(sync_buffer->pinned);
    free(sync_buffer);
}

/* Freeing waits for the kernels that still run. The pool would hand their words to another user. */
void hw_gpu_sync_buffer_close(struct hw_gpu_sync_buffer *sync_buffer)
{
    if (!sync_buffer)
        return;
    sync_buffer_of(sync_buffer)->free_task =
        (struct hw_gpu_task){run_free, sync_buffer_of(sync_buffer)->device};
    hw_gpu_worker_submit(&sync_buffer_of(sync_buffer)->free_task);
}

void hw_gpu_set_kernels_spinning(bool on)
{
    if (on)
        hw_gpu_stream_wait_begin();
    else
        hw_gpu_stream_wait_end();
}

/* ---- Device guards ---- */

int hw_gpu_device_guard_open(struct hw_gpu_sync_buffer *sync_buffer, uint64_t address,
                             struct hw_gpu_device_guard **out)
{
    struct hw_gpu_device_guard *guard = calloc(1, sizeof(*guard));
    int status = guard ? hw_gpu_flag_get(sync_buffer_of(sync_buffer)->device, &guard->flag)
                       : hw_no_memory("kernels' access to a peer");

    if (status) {
        free(guard);
        return status;
    }
    guard->address = address;
    *out = guard;
    return HAUL_OK;
}

/* A stream stores by itself, so this gets through while kernels fill every SM. */
static int store_status(struct hw_gpu_device_guard *guard, int value)
{
    struct hw_gpu_device *device = guard->flag->device;
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(device, &scope);

    if (status)
        return status;
    status =
        HW_CUDA(StreamWriteValue32, device->streams[HW_GPU_STREAM_GUARD],
                guard->address + sizeof(uint32_t), (uint32_t)value, CU_STREAM_WRITE_VALUE_DEFAULT);
    hw_gpu_exit(&scope);
    return status;
}

bool hw_gpu_device_guard_revoke(struct hw_gpu_device_guard *guard, int value)
{
    uint64_t *word = &guard->flag->line->payload;
    int status = guard->asked ? hw_gpu_flag_poll(guard->flag) : store_status(guard, value);

    if (status == HAUL_PENDING)
        return false;
    if (!status && guard->asked && *word == (uint64_t)(uint32_t)value << 32)
        return true;
    if (!status)
        status = hw_gpu_copy_small(
            guard->flag, (struct hw_piece){(uintptr_t)word, guard->address, sizeof(*word)});
    guard->asked = true;
    /* A context in which these calls fail runs no kernel any more. */
    return status;
}

void hw_gpu_device_guard_free(struct hw_gpu_device_guard *guard)
{
    if (guard)
        hw_gpu_flag_put(guard->flag);
    free(guard);
}

bool hw_gpu_has_atomics(int device, const uint8_t uuid[16])
{
    struct hw_gpu_device *ours;
    CUdevice owner;
    CUuuid seen;
    int native = 0;

    if (hw_gpu_device(device, &ours))
        return false;
    for (int ordinal = 0; !hw_cuda.DeviceGet(&owner, ordinal); ordinal++)
        if (!hw_cuda.DeviceGetUuid(&seen, owner) && !memcmp(seen.bytes, uuid, sizeof(seen.bytes)))
            return !hw_cuda.DeviceGetP2PAttribute(&native,
                                                  CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
                                                  ours->handle, owner) &&
                   native;
    return hw_nvml_has_atomics(ours, uuid);
}
