/* What the CUDA lanes use: views of shared memory, P2P probes, and the time to busy-poll. */
#include <fcntl.h>
#include <stdlib.h>

#include "local_backend/cuda_lanes.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

void cuda_busy_poll_init(struct cuda_busy_poll *busy_poll, const struct hw_conn *conn)
{
    *busy_poll =
        (struct cuda_busy_poll){hw_option_number(conn->engine->options, "spin") ? 2 * HW_MS : 0};
}

int cuda_probes_send(struct cuda_probes *probes, struct hw_lane *lane, int device)
{
    uint8_t data[1 + 1 + 16 + 8];
    struct hw_writer out = hw_writer_on(data, sizeof(data));
    struct hw_gpu_device *gpu;
    int status = hw_gpu_device(device, &gpu);

    if (status || probes->sent >> device & 1)
        return status;
    hw_put_int(&out, CUDA_P2P_PROBE, 1);
    hw_put_int(&out, (uint64_t)device, 1);
    hw_put(&out, gpu->probe.uuid, sizeof(gpu->probe.uuid));
    hw_put_int(&out, gpu->probe.secret, 8);
    status = local_send(lane, &(struct hw_msg){data, out.used, &gpu->probe.fd, gpu->probe.fd >= 0});
    probes->sent |= (uint64_t)!status << device;
    return status;
}

int cuda_probes_take(struct cuda_probes *probes, struct hw_reader *in, const struct hw_msg *message)
{
    uint64_t device = hw_get_int(in, 1);
    struct hw_gpu_p2p_probe probe = {.fd = message->fd_count ? message->fds[0] : -1};

    hw_get(in, probe.uuid, sizeof(probe.uuid));
    probe.secret = hw_get_int(in, 8);
    if (in->bad || device >= HW_GPU_MAX_DEVICES || probes->peer_probes[device])
        return hw_fail(HAUL_EIO, "the peer sent a malformed P2P probe of its GPU");
    if (probe.fd < 0 && probe.secret)
        return hw_fail(HAUL_ERESOURCE, "no descriptor was free for the peer's GPU memory");
    probes->peer_probes[device] = hw_gpu_peer_probe_new(&probe);
    if (!probes->peer_probes[device])
        return hw_no_memory("a P2P probe of the peer's GPU");
    if (message->fd_count)
        message->fds[0] = -1;
    return HAUL_OK;
}

struct hw_gpu_peer_probe *cuda_probes_find(const struct cuda_probes *probes,
                                           const struct hw_gpu_share *share)
{
    return (unsigned)share->device < HW_GPU_MAX_DEVICES ? probes->peer_probes[share->device] : NULL;
}

void cuda_probes_free(struct cuda_probes *probes)
{
    for (size_t i = 0; i < HW_COUNT(probes->peer_probes); i++)
        hw_gpu_peer_probe_put(probes->peer_probes[i]);
}

int cuda_memory_map(struct cuda_memory *memory, int device, uint64_t *shift, unsigned *traits)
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

    int status = hw_gpu_view_open(device, &memory->share, memory->peer_probe, &entry->view);

    if (status) {
        free(entry);
        return status;
    }
    entry->device = device;
    SLIST_INSERT_HEAD(&memory->views, entry, in_list);
    if (memory->fd) {
        struct hw_gpu_chunk chunk = {memory->share.size,
                                     hw_fd_own(fcntl(*memory->fd, F_DUPFD_CLOEXEC, 0))};

        hw_gpu_view_add_chunks(entry->view, &chunk, 1);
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
