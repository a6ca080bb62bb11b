/*
 * The lane "cuda-ipc": the initiator's GPU copies straight between its own memory and the peer's.
 */
#include "local_backend/cuda_key.h"

#include <stdio.h>
#include <stdlib.h>

#include "plugin/base/error.h"
#include "plugin/gpu/copy/job.h"
#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"

/* The target is told of copies this long. A shorter one is over before it would fall asleep. */
#define ANNOUNCE_BYTES (16 * HW_MIB)

/* A batch that is being copied. When it ends, the struct is kept for a later one. */
struct cuda_run {
    struct hw_batch *batch;
    bool started; /* all its keys are mapped, and `job` is in use */
    struct hw_gpu_job job;
    uint32_t shift_room;
    uint64_t shifts[]; /* for each remote region: our address of it minus the peer's */
};

static int device_of(const struct hw_extent *local, int *device)
{
    *device = local->device;
    return local->memory == HAUL_MEMORY_CUDA ? HAUL_OK
                                             : hw_gpu_pinned(local->address, local->length, device);
}

static uint64_t device_bit(int device)
{
    return UINT64_C(1) << (unsigned)device % HW_GPU_MAX_DEVICES;
}

static int check_local(struct hw_lane *lane, const struct hw_extent *local, void *mem)
{
    struct cuda_ipc *ipc = cuda_ipc_of(lane);
    int device;
    int status = device_of(local, &device);

    if (status)
        return status;
    if (ipc->unmappable_devices & device_bit(device))
        return hw_fail(HAUL_ENOPATH, "%s", ipc->unmappable_why);
    ipc->device = device;
    return HAUL_OK;
}

static int start(struct cuda_ipc *ipc, struct cuda_run *run)
{
    const struct hw_plan *plan = run->batch->cursor.plan;
    unsigned traits = 0;
    int device;
    int status = device_of(plan->local[0], &device);

    if (status)
        return status;
    for (uint32_t i = 0; !status && i < plan->remote_count; i++)
        status = cuda_key_map(run->batch->keys[i], device, &run->shifts[i], &traits);
    if (status == HAUL_EIO || status == HAUL_ENOPATH) {
        ipc->unmappable_devices |= device_bit(device);
        snprintf(ipc->unmappable_why, sizeof(ipc->unmappable_why), "%s", hw_error());
    }
    if (!status)
        status = hw_gpu_job_init(&run->job, device, run->batch, run->shifts, traits);
    run->started = !status;
    return status;
}

static int advance(struct cuda_ipc *ipc, struct cuda_run *run, bool stop, bool *moved)
{
    int status = HAUL_OK;

    stop |= run->batch->aborted;
    if (!run->started)
        status = stop ? hw_fail(HAUL_ECANCELED, "the transfer was stopped") : start(ipc, run);
    return status ? status : hw_gpu_job_advance(&run->job, stop, moved);
}

/*
 * Tells the target to stay awake for a copy, or that it is over. A hint, so a failure is ignored.
 */
static void announce_copy(struct cuda_ipc *ipc, bool copying)
{
    uint8_t type = copying ? CUDA_IPC_COPYING : CUDA_IPC_COPIED;

    ipc->announced = copying;
    local_send(&ipc->lane, &(struct hw_msg){.data = &type, .length = 1});
}

/* Advances the runs from `first` on. */
static bool advance_runs(struct cuda_ipc *ipc, unsigned first, bool stop)
{
    bool moved = false;

    for (unsigned i = first; i < ipc->run_count;) {
        struct cuda_run *run = ipc->runs[i];
        int status = advance(ipc, run, stop, &moved);

        if (status == HAUL_PENDING) {
            i++;
            continue;
        }
        memmove(&ipc->runs[i], &ipc->runs[i + 1], (--ipc->run_count - i) * sizeof(*ipc->runs));
        ipc->runs[ipc->run_count] = run;
        hw_batch_done(run->batch, status);
        moved = true;
    }
    if (moved) {
        ipc->moved_at = hw_now();
        hw_conn_moved(ipc->lane.conn);
    }
    return moved;
}

static void post(struct hw_lane *lane, struct hw_batch *batch)
{
    struct cuda_ipc *ipc = cuda_ipc_of(lane);
    struct cuda_run **run = &ipc->runs[ipc->run_count];
    uint32_t regions = batch->cursor.plan->remote_count;

    if (!*run || (*run)->shift_room < regions) {
        free(*run);
        *run = malloc(sizeof(**run) + regions * sizeof(*(*run)->shifts));
        if (!*run) {
            hw_batch_done(batch, hw_no_memory("a GPU transfer"));
            return;
        }
        (*run)->shift_room = regions;
    }
    (*run)->batch = batch;
    (*run)->started = false;

    bool awaited = batch->announced && batch->cursor.left >= ANNOUNCE_BYTES;

    advance_runs(ipc, ipc->run_count++, false);
    if (awaited)
        announce_copy(ipc, true);
}

static int key_map(struct hw_key *key, int device, struct hw_mapping *mapping)
{
    const struct cuda_probes *probes = &cuda_ipc_of(key->lane)->probes;
    unsigned traits = 0;
    int status = cuda_key_map(key, device, &mapping->shift, &traits);

    mapping->same_gpu = !(traits & HW_GPU_OTHER_GPU);
    hw_gpu_peer_probe_uuid(
        cuda_probes_find(probes, &(struct hw_gpu_share){.device = key->region->device}),
        mapping->gpu);
    return status;
}

static void cache_free(struct hw_lane *lane, void *cache)
{
    hw_gpu_desc_free(cache);
}

static const struct hw_direct_ops ops = {
    .key_export = cuda_key_export,
    .key_import = cuda_key_import,
    .key_close = cuda_key_close,
    .key_map = key_map,
    .check_local = check_local,
    .post = post,
    .cache_free = cache_free,
};

static int ipc_open(struct hw_conn *conn, struct hw_lane **lane)
{
    struct cuda_ipc *ipc = calloc(1, sizeof(*ipc));

    if (!ipc)
        return hw_no_memory("a lane");
    ipc->lane = (struct hw_lane){
        .name = "cuda-ipc",
        .conn = conn,
        .direct = &ops,
        .pairs = CUDA_TO_CUDA | HOST_TO_CUDA | CUDA_TO_HOST,
        .flags = HW_LANE_NEEDS_SHARED | (local_same_process(conn) ? HW_LANE_NEEDS_PINNED : 0),
        .depth = CUDA_IPC_DEPTH,
        .max_batch_bytes = HW_GPU_JOB_BYTES,
        .max_batch_segments = HW_GPU_JOB_SEGMENTS,
        /* Relative to the pipes, whose own figures leave out that they launch kernels too. */
        .fixed_ns = 100,
        .segment_ns = 1,
        .byte_ns = 0.001,
    };
    ipc->device = -1;
    TAILQ_INIT(&ipc->mapping);
    cuda_busy_poll_init(&ipc->busy_poll, conn);
    *lane = &ipc->lane;
    return HAUL_OK;
}

static bool ipc_progress(struct hw_lane *lane)
{
    struct cuda_ipc *ipc = cuda_ipc_of(lane);
    bool worked = cuda_keys_progress(ipc);

    worked |= advance_runs(ipc, 0, false);
    if (ipc->announced && !ipc->run_count)
        announce_copy(ipc, false);
    /* Nobody would sleep anyway, and getting ready to would make the end of the copy seen later. */
    return worked ||
           (ipc->run_count && ipc->busy_poll.length_ns && !hw_gpu_poll_interval(ipc->moved_at));
}

static int ipc_message(struct hw_lane *lane, const struct hw_msg *message)
{
    struct cuda_ipc *ipc = cuda_ipc_of(lane);
    struct hw_reader in = hw_reader_on(message->data, message->length);
    uint64_t type = hw_get_int(&in, 1);

    if (type == CUDA_IPC_ASK && !lane->conn->initiator)
        return cuda_keys_answer(lane, &in);
    if (type == CUDA_IPC_CHUNKS || type == CUDA_IPC_FABRIC)
        return cuda_keys_take(ipc, &in, message, type == CUDA_IPC_FABRIC);
    if (type == CUDA_P2P_PROBE)
        return cuda_probes_take(&ipc->probes, &in, message);
    if (type == CUDA_IPC_COPYING)
        cuda_busy_poll_extend(&ipc->busy_poll);
    else if (type == CUDA_IPC_COPIED)
        ipc->busy_poll.until = 0;
    return HAUL_OK;
}

/* Neither the GPU nor the thread that maps memory wakes anyone, so we come back to look. */
static int64_t ipc_arm(struct hw_lane *lane)
{
    struct cuda_ipc *ipc = cuda_ipc_of(lane);

    if (cuda_busy_poll_is_active(&ipc->busy_poll))
        return 0;
    if (ipc->run_count)
        return hw_gpu_poll_interval(ipc->moved_at);
    return TAILQ_EMPTY(&ipc->mapping) || ipc->asked ? HW_SLEEP_FOREVER : CUDA_MAPPING_POLL_NS;
}

static int ipc_close(struct hw_lane *lane)
{
    struct cuda_ipc *ipc = cuda_ipc_of(lane);

    advance_runs(ipc, 0, true);
    return ipc->run_count ? HAUL_PENDING : HAUL_OK;
}

static void ipc_free(struct hw_lane *lane)
{
    struct cuda_ipc *ipc = cuda_ipc_of(lane);

    for (unsigned i = 0; i < CUDA_IPC_DEPTH; i++)
        free(ipc->runs[i]);
    cuda_probes_free(&ipc->probes);
    free(ipc);
}

const struct local_lane_ops local_cuda_ipc_lane = {
    .open = ipc_open,
    .message = ipc_message,
    .progress = ipc_progress,
    .arm = ipc_arm,
    .close = ipc_close,
    .free = ipc_free,
};
