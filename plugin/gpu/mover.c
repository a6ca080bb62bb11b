/* Gathers and scatters for core's staging. */
#include <stdlib.h>

#include "plugin/gpu/buffer.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/launch.h"

/* Up to so many pieces cross PCIe faster on a copy engine, which also takes no SM. */
#define ENGINE_PIECES 2

struct hw_gpu_mover {
    struct hw_gpu_device *device;
    struct hw_gpu_flag *done;
    struct hw_gpu_buffer *bounce;
    struct hw_gpu_buffer *host_list;
    struct hw_gpu_buffer *list;
};

int hw_gpu_mover_get(int device, size_t bounce_size, struct hw_gpu_mover **mover, void **bounce)
{
    struct hw_gpu_mover *made = calloc(1, sizeof(*made));

    if (!made)
        return hw_no_memory("a GPU mover");

    int status = hw_gpu_device(device, &made->device);

    if (!status)
        status = hw_gpu_flag_get(made->device, &made->done);
    if (!status && bounce_size)
        status = hw_gpu_buffer_fit(made->device, HW_GPU_PINNED, bounce_size, &made->bounce);
    if (status) {
        hw_gpu_mover_put(made);
        return status;
    }
    *mover = made;
    if (bounce)
        *bounce = made->bounce ? hw_pointer(made->bounce->address) : NULL;
    return HAUL_OK;
}

static int fit_lists(struct hw_gpu_mover *mover, uint64_t size)
{
    int status = hw_gpu_buffer_fit(mover->device, HW_GPU_PINNED, size, &mover->host_list);

    return status ? status : hw_gpu_buffer_fit(mover->device, HW_GPU_ON_DEVICE, size, &mover->list);
}

static int launch(struct hw_gpu_mover *mover, CUstream stream, const struct hw_piece *pieces,
                  size_t count, uint32_t sm_budget)
{
    struct hw_gpu_copy copy;
    struct hw_gpu_entry *entries = copy.few;
    uint64_t bytes = 0;
    int status = HAUL_OK;

    for (size_t i = 0; i < count; i++)
        bytes += pieces[i].length;
    if (bytes > HW_GPU_MAX_ENTRY)
        return hw_fail(HAUL_ELIMIT, "a staged GPU copy is too large");
    hw_gpu_copy_init(&copy, count ? bytes / count : 0);
    if (count > HW_GPU_FEW) {
        status = fit_lists(mover, count * sizeof(*entries));
        if (status)
            return status;
        entries = hw_pointer(mover->host_list->address);
        copy.entries = hw_pointer(mover->list->address);
    }
    for (size_t i = 0; i < count; i++)
        if (pieces[i].length)
            hw_gpu_copy_add(&copy, entries, pieces[i].to, pieces[i].from, pieces[i].length);
    if (copy.entries)
        status = hw_gpu_upload(mover->device, stream, mover->list->address,
                               mover->host_list->address, count * sizeof(*entries), sm_budget);
    return status ? status : hw_gpu_launch(mover->device, stream, &copy, sm_budget);
}

int hw_gpu_mover_start(struct hw_gpu_mover *mover, const struct hw_piece *pieces, size_t count,
                       uint32_t sm_budget)
{
    CUstream stream = mover->device->streams[HW_GPU_STREAM_STAGED];
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(mover->device, &scope);

    if (status)
        return status;
    if (!sm_budget || (mover->bounce && count <= ENGINE_PIECES && !hw_gpu_any_stream_waits()))
        status = hw_gpu_memcpy(stream, pieces, count);
    else
        status = launch(mover, stream, pieces, count, sm_budget);
    status = hw_gpu_conclude(mover->done, stream, status);
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_mover_poll(struct hw_gpu_mover *mover)
{
    return hw_gpu_flag_poll(mover->done);
}

void hw_gpu_mover_put(struct hw_gpu_mover *mover)
{
    if (!mover)
        return;
    hw_gpu_buffer_put(&mover->list);
    hw_gpu_buffer_put(&mover->host_list);
    hw_gpu_buffer_put(&mover->bounce);
    hw_gpu_flag_put(mover->done);
    free(mover);
}
