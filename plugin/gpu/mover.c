/* Gathers and scatters for core's staging. */
#include <stdlib.h>

#include "plugin/gpu/buffer.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/launch.h"

/* Up to so many pieces cross PCIe faster on a copy engine, which also takes no SM. */
#define ENGINE_PIECES 2
#define PIECES 256

struct source {
    hw_gpu_source_fn next;
    void *arg;
};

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

static void fill(const struct source *source, struct hw_gpu_copy *copy,
                 struct hw_gpu_entry *entries, size_t most)
{
    struct hw_piece pieces[PIECES];
    struct hw_gpu_copy list = {.group_shift = copy->group_shift};
    size_t count;

    while ((count = source->next(source->arg, pieces, hw_min(PIECES, most - list.entry_count))))
        for (size_t i = 0; i < count; i++)
            hw_gpu_copy_add(&list, entries, pieces[i].to, pieces[i].from, pieces[i].length);
    copy->entry_count = list.entry_count;
    copy->row_count = list.row_count;
    copy->block_rows = list.block_rows;
}

/* All at once: a peer on the same GPU would take it over between slices, at 150 us a time. */
static int launch(struct hw_gpu_mover *mover, CUstream stream, const struct source *source,
                  size_t count, uint64_t bytes, uint32_t sm_budget)
{
    struct hw_gpu_copy copy;

    if (bytes > HW_GPU_MAX_ENTRY)
        return hw_fail(HAUL_ELIMIT, "a staged GPU copy is too large");
    hw_gpu_copy_init(&copy, bytes / hw_max(count, 1));
    if (count <= HW_GPU_FEW) {
        fill(source, &copy, copy.few, count);
        return hw_gpu_launch(mover->device, stream, &copy, sm_budget);
    }

    int status = fit_lists(mover, count * sizeof(*copy.entries));

    if (status)
        return status;
    copy.entries = hw_pointer(mover->list->address);
    fill(source, &copy, hw_pointer(mover->host_list->address), count);
    status = hw_gpu_upload(mover->device, stream, mover->list->address, mover->host_list->address,
                           count * sizeof(*copy.entries), sm_budget);
    return status ? status : hw_gpu_launch(mover->device, stream, &copy, sm_budget);
}

static int start_memcpys(CUstream stream, const struct source *source)
{
    struct hw_piece pieces[PIECES];
    int status = HAUL_OK;
    size_t count;

    while (!status && (count = source->next(source->arg, pieces, PIECES)))
        status = hw_gpu_memcpy(stream, pieces, count);
    return status;
}

int hw_gpu_mover_start(struct hw_gpu_mover *mover, hw_gpu_source_fn source, void *arg, size_t count,
                       uint64_t bytes, uint32_t sm_budget)
{
    CUstream stream = mover->device->streams[HW_GPU_STREAM_STAGED];
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(mover->device, &scope);

    if (status)
        return status;
    if (!sm_budget || (mover->bounce && count <= ENGINE_PIECES && !hw_gpu_any_stream_waits()))
        status = start_memcpys(stream, &(struct source){source, arg});
    else
        status = launch(mover, stream, &(struct source){source, arg}, count, bytes, sm_budget);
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
