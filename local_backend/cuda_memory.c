/* What the CUDA lanes use: views of shared memory, samples, and the length of a vigil. */
#include <fcntl.h>
#include <stdlib.h>

#include "local_backend/cuda_lanes.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

void cuda_vigil_init(struct cuda_vigil *vigil, const struct hw_conn *conn)
{
    *vigil = (struct cuda_vigil){hw_option_number(conn->engine->options, "spin") ? 2 * HW_MS : 0};
}

int cuda_samples_send(struct cuda_samples *samples, struct hw_lane *lane, int device)
{
    uint8_t data[1 + 1 + 16 + 8];
    struct hw_writer out = hw_writer_on(data, sizeof(data));
    struct hw_gpu_device *gpu;
    int status = hw_gpu_device(device, &gpu);

    if (status || samples->sent >> device & 1)
        return status;
    hw_put_int(&out, CUDA_SAMPLE, 1);
    hw_put_int(&out, (uint64_t)device, 1);
    hw_put(&out, gpu->sample.uuid, sizeof(gpu->sample.uuid));
    hw_put_int(&out, gpu->sample.secret, 8);
    status =
        local_send(lane, &(struct hw_parcel){data, out.used, &gpu->sample.fd, gpu->sample.fd >= 0});
    samples->sent |= (uint64_t)!status << device;
    return status;
}

int cuda_samples_take(struct cuda_samples *samples, struct hw_reader *in,
                      const struct hw_parcel *message)
{
    uint64_t device = hw_get_int(in, 1);
    struct hw_gpu_sample sample = {.fd = message->fd_count ? message->fds[0] : -1};

    hw_get(in, sample.uuid, sizeof(sample.uuid));
    sample.secret = hw_get_int(in, 8);
    if (in->bad || device >= HW_GPU_MAX_DEVICES || samples->trials[device])
        return hw_fail(HAUL_EIO, "the peer sent a malformed sample of its GPU");
    if (sample.fd < 0 && sample.secret)
        return hw_fail(HAUL_ERESOURCE, "no descriptor was free for the peer's GPU memory");
    samples->trials[device] = hw_gpu_trial_new(&sample);
    if (!samples->trials[device])
        return hw_no_memory("a sample of the peer's GPU");
    if (message->fd_count)
        message->fds[0] = -1;
    return HAUL_OK;
}

struct hw_gpu_trial *cuda_samples_find(const struct cuda_samples *samples,
                                       const struct hw_gpu_share *share)
{
    return (unsigned)share->device < HW_GPU_MAX_DEVICES ? samples->trials[share->device] : NULL;
}

void cuda_samples_free(struct cuda_samples *samples)
{
    for (size_t i = 0; i < HW_COUNT(samples->trials); i++)
        hw_gpu_trial_put(samples->trials[i]);
}

int cuda_memory_reach(struct cuda_memory *memory, int device, uint64_t *shift, unsigned *traits)
{
    struct cuda_view *entry;

    SLIST_FOREACH(entry, &memory->views, in_list) {
        if (entry->device == device) {
            *traits |= hw_gpu_view_traits(entry->view);
            return hw_gpu_view_poll(entry->view, shift);
        }
    }
    entry = malloc(sizeof(*entry));
    if (!entry)
        return hw_no_memory("a view of GPU memory");

    int status = hw_gpu_view_open(device, &memory->share, memory->trial, &entry->view);

    if (status) {
        free(entry);
        return status;
    }
    entry->device = device;
    SLIST_INSERT_HEAD(&memory->views, entry, in_list);
    if (memory->fd) {
        struct hw_gpu_chunk chunk = {memory->share.size,
                                     hw_fd_own(fcntl(*memory->fd, F_DUPFD_CLOEXEC, 0))};

        hw_gpu_view_feed(entry->view, &chunk, 1);
    }
    return HAUL_PENDING;
}

void cuda_memory_close(struct cuda_memory *memory)
{
    struct cuda_view *next;

    for (struct cuda_view *entry = SLIST_FIRST(&memory->views); entry; entry = next) {
        next = SLIST_NEXT(entry, in_list);
        hw_gpu_view_close(entry->view);
        free(entry);
    }
    *memory = (struct cuda_memory){0};
}
