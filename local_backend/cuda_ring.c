/*
 * The lanes "cuda-ring" and "cuda-host". Their requests go through a pipe, and their payloads
 * through a staging buffer that the initiator allocates and both ends map. For "cuda-ring" that is
 * GPU memory, and serves memory that a GPU can reach but cannot export. For "cuda-host" it is host
 * memory, which an end with a GPU pins.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "local_backend/cuda_lanes.h"
#include "local_backend/pipe.h"
#include "local_backend/slot_copy.h"
#include "local_backend/state.h"
#include "plugin/base/sys.h"
#include "plugin/gpu/memory/buffer.h"

/* A slot is long enough to be worth waking the copy threads, and waiting for a model's kernel. */
#define HOST_STAGING_SIZE (64 * HW_MIB)
#define HOST_SLOTS 2
/*
 * The staging buffer on a GPU is large, because a GPU takes 150 us to switch between two processes,
 * in which it could have copied 200 MB.
 */
#define STAGING_SIZE (512 * HW_MIB)
#define SLOTS 4 /* two for each direction of PCIe */

enum message_type { OFFER = LOCAL_PIPE_MESSAGE + 1, TAKEN, DROP, REFUSE };

struct cuda_ring {
    struct local_pipe pipe;
    struct cuda_memory staging;
    int fd;                       /* of the staging buffer's memory, or -1 */
    struct hw_gpu_buffer *buffer; /* at the initiator, in place of `fd`: see make_plain_staging() */
    void *host;                   /* where the CPU finds a staging buffer in host memory, or NULL */
    struct cuda_probes probes;
    struct local_slot_copies copies;
    /*
     * The offer has not been answered. A request must wait, or it could overtake the offer and find
     * an older staging buffer.
     */
    bool offered;
    bool mapping; /* core waits for the staging buffer, and nothing will wake it */
    struct cuda_busy_poll busy_poll;
    char why[LOCAL_WHY_SIZE];
};

static struct cuda_ring *ring_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct cuda_ring, pipe.lane);
}

static int send_message(struct cuda_ring *ring, enum message_type type,
                        const struct hw_gpu_share *share)
{
    uint8_t data[1 + 256];
    struct hw_writer out = hw_writer_on(data, sizeof(data));

    hw_put_int(&out, type, 1);
    if (type == OFFER)
        hw_gpu_share_put(&out, share);
    else if (type == REFUSE)
        hw_put_text(&out, hw_error());
    return local_send(&ring->pipe.lane,
                      &(struct hw_msg){data, out.used, &ring->fd, type == OFFER && ring->fd >= 0});
}

static void refuse(struct cuda_ring *ring)
{
    snprintf(ring->why, sizeof(ring->why), "%s", hw_error());
    ring->pipe.lane.refused = ring->why;
    hw_conn_wake(ring->pipe.lane.conn);
}

static bool is_host(const struct cuda_ring *ring)
{
    return ring->pipe.lane.flags & HW_LANE_HOST_STAGING;
}

/* The peer may still have the memory mapped, and the last of the two frees it. */
static void drop_staging(struct cuda_ring *ring)
{
    cuda_memory_close(&ring->staging);
    hw_gpu_buffer_put(&ring->buffer);
    hw_fd_close(&ring->fd);
    if (ring->host)
        munmap(ring->host, HOST_STAGING_SIZE);
    ring->host = NULL;
    ring->mapping = false;
}

/*
 * For a GPU that cannot share memory by descriptor. Nothing tells when the peer has closed this
 * staging buffer, so it is never freed.
 */
static int make_plain_staging(struct cuda_ring *ring, struct hw_gpu_device *gpu,
                              struct hw_gpu_share *share)
{
    int status = hw_gpu_buffer_fit(gpu, HW_GPU_ON_DEVICE, STAGING_SIZE, &ring->buffer);

    if (status)
        return status;
    ring->buffer->exported = true;
    hw_gpu_share(gpu->ordinal, ring->buffer->address, STAGING_SIZE, true, &ring->staging.share);
    return hw_gpu_share(gpu->ordinal, ring->buffer->address, STAGING_SIZE,
                        local_same_process(ring->pipe.lane.conn), share);
}

/* `*share` is what the peer is told. */
static int make_staging(struct cuda_ring *ring, int device, struct hw_gpu_share *share)
{
    struct hw_lane *lane = &ring->pipe.lane;
    struct hw_gpu_device *gpu;
    int status;

    if (is_host(ring)) {
        *share = (struct hw_gpu_share){HW_GPU_SHARE_HOST, -1, 0, HOST_STAGING_SIZE};
        status = hw_shm_create("haulway-staging", HOST_STAGING_SIZE, &ring->fd, &ring->host);
    } else {
        *share = (struct hw_gpu_share){HW_GPU_SHARE_CHUNKS, device, 0, STAGING_SIZE};
        status = hw_gpu_device(device, &gpu);
        if (status)
            return status;
        if (gpu->probe.fd < 0)
            return make_plain_staging(ring, gpu, share);
        status = cuda_probes_send(&ring->probes, lane, device);
        if (!status)
            status = hw_gpu_chunk_create(gpu, STAGING_SIZE, &ring->fd);
    }
    if (!status)
        ring->staging = (struct cuda_memory){*share, .fd = &ring->fd};
    return status;
}

static int offer(struct cuda_ring *ring, int device)
{
    struct hw_gpu_share share;
    int status = make_staging(ring, device, &share);

    if (!status)
        status = send_message(ring, OFFER, &share);
    if (status) {
        drop_staging(ring);
        return hw_fail(status, "cannot set up the staging buffer: %s", hw_error());
    }
    ring->offered = true;
    return HAUL_OK;
}

static int map_staging(struct cuda_ring *ring, int device, uint64_t *address)
{
    uint64_t shift = 0;
    unsigned traits = 0;
    int status = HAUL_OK;

    if (device >= 0)
        status = cuda_memory_map(&ring->staging, device, &shift, &traits);
    else if (!ring->host)
        status = hw_shm_map(ring->fd, 0, HOST_STAGING_SIZE, &ring->host);
    *address = device >= 0 ? ring->staging.share.base + shift : (uintptr_t)ring->host;
    return status;
}

static int slot_get(struct hw_lane *lane, unsigned slot, int device, int peer_device,
                    uint64_t *address)
{
    struct cuda_ring *ring = ring_of(lane);
    int status = HAUL_OK;

    if (!ring->staging.share.size)
        status = lane->conn->initiator
                     ? offer(ring, device)
                     : hw_fail(HAUL_EIO, "the peer has offered no staging buffer");
    if (!status)
        status = map_staging(ring, device, address);
    *address += slot * lane->slot_size;
    if (status < 0 && lane->conn->initiator)
        refuse(ring);
    else if (status < 0)
        send_message(ring, REFUSE, NULL);
    ring->mapping = status == HAUL_PENDING;
    return !status && ring->offered ? HAUL_PENDING : status;
}

static int copy_start(struct hw_lane *lane, unsigned slot, struct hw_gpu_pack_op *op)
{
    return local_slot_copy_start(&ring_of(lane)->copies, lane->conn, slot, op);
}

static int copy_poll(struct hw_lane *lane, unsigned slot)
{
    return local_slot_copy_poll(&ring_of(lane)->copies, slot);
}

static const struct hw_staging_ops staging_ops = {
    .get = slot_get, .copy_start = copy_start, .copy_poll = copy_poll};

/* Traffic comes in bursts, so keep busy-polling after each send or receive. */
static void commit(struct hw_lane *lane, size_t length)
{
    cuda_busy_poll_extend(&ring_of(lane)->busy_poll);
    local_pipe_commit(lane, length);
}

static void consume(struct hw_lane *lane, size_t length)
{
    cuda_busy_poll_extend(&ring_of(lane)->busy_poll);
    local_pipe_consume(lane, length);
}

static const struct hw_pipe_ops ops = {
    .reserve = local_pipe_reserve,
    .commit = commit,
    .peek = local_pipe_peek,
    .consume = consume,
};

void cuda_ring_refuse(struct hw_conn *conn)
{
    for (unsigned i = 0; i < conn->lane_count; i++)
        if (conn->lanes[i]->pipe == &ops && !is_host(ring_of(conn->lanes[i])))
            refuse(ring_of(conn->lanes[i]));
}

static int take_offer(struct cuda_ring *ring, struct hw_reader *in, const struct hw_msg *message)
{
    struct hw_gpu_share share;
    int status = hw_gpu_share_get(in, local_same_process(ring->pipe.lane.conn), &share);

    if (status)
        return status;
    if (ring->staging.share.size || share.kind == HW_GPU_SHARE_FABRIC ||
        (share.kind == HW_GPU_SHARE_HOST) != is_host(ring) ||
        share.size < ring->pipe.lane.slots * ring->pipe.lane.slot_size)
        return hw_fail(HAUL_EIO, "the peer offered a staging buffer that does not fit");
    ring->staging = (struct cuda_memory){share, cuda_probes_find(&ring->probes, &share)};
    if (share.kind == HW_GPU_SHARE_CHUNKS || share.kind == HW_GPU_SHARE_HOST)
        ring->staging.fd = &ring->fd;
    if (message->fd_count) {
        ring->fd = message->fds[0];
        message->fds[0] = -1;
    }
    return send_message(ring, TAKEN, NULL);
}

static int ring_message(struct hw_lane *lane, const struct hw_msg *message)
{
    struct cuda_ring *ring = ring_of(lane);
    struct hw_reader in = hw_reader_on(message->data, message->length);
    uint64_t type = hw_get_int(&in, 1);
    bool initiator = lane->conn->initiator;
    char reason[256];

    if (type == LOCAL_PIPE_MESSAGE)
        return local_pipe_message(lane, message);
    if (type == OFFER && !initiator)
        return take_offer(ring, &in, message);
    if (type == CUDA_P2P_PROBE)
        return cuda_probes_take(&ring->probes, &in, message);
    if (type == DROP && !initiator) {
        drop_staging(ring);
    } else if (type == TAKEN && initiator) {
        ring->offered = false;
        hw_conn_wake(lane->conn);
    } else if (type == REFUSE && initiator) {
        hw_get_text(&in, reason);
        hw_set_error("the peer's %s", reason);
        refuse(ring);
    }
    return HAUL_OK;
}

static int64_t ring_arm(struct hw_lane *lane)
{
    if (cuda_busy_poll_is_active(&ring_of(lane)->busy_poll))
        return 0;
    return ring_of(lane)->mapping ? CUDA_MAPPING_POLL_NS : HW_SLEEP_FOREVER;
}

static void ring_idle(struct hw_lane *lane)
{
    struct cuda_ring *ring = ring_of(lane);

    /* A staging buffer in host memory is small, and cannot be unpinned while the GPU is busy. */
    if (lane->conn->initiator && ring->staging.share.size && !is_host(ring) && !ring->offered &&
        !send_message(ring, DROP, NULL))
        drop_staging(ring);
    local_slot_copies_trim(&ring->copies);
    local_pipe_idle(lane);
}

static int open_as(struct hw_conn *conn, struct hw_lane model, struct hw_lane **lane)
{
    struct cuda_ring *ring = calloc(1, sizeof(*ring));

    if (!ring)
        return hw_no_memory("a lane");
    ring->pipe.lane = model;
    ring->pipe.lane.conn = conn;
    ring->pipe.lane.pipe = &ops;
    ring->pipe.lane.staging = &staging_ops;
    ring->pipe.lane.copiers = 1 + local_engine_of(conn)->threads.queue.max_threads;
    ring->fd = -1;
    cuda_busy_poll_init(&ring->busy_poll, conn);
    *lane = &ring->pipe.lane;
    return HAUL_OK;
}

static int ring_open(struct hw_conn *conn, struct hw_lane **lane)
{
    const struct hw_lane model = {
        .name = "cuda-ring",
        .pairs = CUDA_TO_CUDA | CUDA_TO_HOST,
        .flags = HW_LANE_LOSSLESS | HW_LANE_NEEDS_PINNED,
        .slots = SLOTS,
        .slot_size = STAGING_SIZE / SLOTS,
        /* Between cuda-ipc and the lanes through host memory, at any size. */
        .fixed_ns = 400,
        .segment_ns = 10,
        .byte_ns = 0.003,
        /* Unlike the lanes through host memory, it makes the GPU switch between processes. */
        .host_extra_ns = 400000,
    };

    return open_as(conn, model, lane);
}

static int host_open(struct hw_conn *conn, struct hw_lane **lane)
{
    const struct hw_lane model = {
        .name = "cuda-host",
        .pairs = CUDA_TO_CUDA | CUDA_TO_HOST | HOST_TO_CUDA,
        .flags = HW_LANE_LOSSLESS | HW_LANE_HOST_STAGING,
        .slots = HOST_SLOTS,
        .slot_size = HOST_STAGING_SIZE / HOST_SLOTS,
        /* Small transfers keep to the ring, and so need no staging buffer. */
        .fixed_ns = 70000,
        .segment_ns = 25,
        .byte_ns = 0.04,
    };

    return open_as(conn, model, lane);
}

static void ring_free(struct hw_lane *lane)
{
    drop_staging(ring_of(lane));
    cuda_probes_free(&ring_of(lane)->probes);
    local_slot_copies_trim(&ring_of(lane)->copies);
    local_pipe_unmap(lane);
    free(ring_of(lane));
}

const struct local_lane_ops local_cuda_ring_lane = {
    .open = ring_open,
    .message = ring_message,
    .arm = ring_arm,
    .idle = ring_idle,
    .free = ring_free,
};

const struct local_lane_ops local_cuda_host_lane = {
    .open = host_open,
    .message = ring_message,
    .arm = ring_arm,
    .idle = ring_idle,
    .free = ring_free,
};
