/* Maps memory that another agent has shared. The worker thread makes the driver's calls. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "plugin/base/sys.h"
#include "plugin/base/util.h"
#include "plugin/gpu/device/worker.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"
#include "plugin/gpu/memory/ipc_handle.h"
#include "plugin/gpu/memory/share.h"

/* The driver maps an allocation with small pages unless its size is a multiple of this. */
#define LARGE_PAGE (64 * HW_KIB)
/* Between two pieces of pinning, the program's launches get their turn. */
#define PIN_PAUSE_NS 100000

struct hw_gpu_peer_probe {
    struct hw_gpu_p2p_probe probe;
    atomic_uint holds;
    uint64_t passed; /* a bit for each of our GPUs; only the worker touches it */
};

struct hw_gpu_view {
    struct hw_gpu_device *device;
    struct hw_gpu_share share;
    struct hw_gpu_peer_probe *peer_probe;
    unsigned traits;
    atomic_bool closing;
    struct hw_gpu_task map;
    struct hw_gpu_task close;
    atomic_bool busy; /* while it is set, only the worker touches the fields below */
    int status;
    char error[256];
    CUdeviceptr address; /* where share.base lies in this process */
    uint64_t mapped;     /* or, of host memory, pinned */
    struct hw_gpu_chunk chunks[HW_GPU_MAX_CHUNKS];
    unsigned chunk_count;
};

static atomic_uint unmapping; /* views that are closed, and need not wait for an idle GPU */

struct hw_gpu_peer_probe *hw_gpu_peer_probe_new(const struct hw_gpu_p2p_probe *probe)
{
    struct hw_gpu_peer_probe *peer_probe = malloc(sizeof(*peer_probe));

    if (peer_probe)
        *peer_probe = (struct hw_gpu_peer_probe){*probe, 1};
    return peer_probe;
}

void hw_gpu_peer_probe_put(struct hw_gpu_peer_probe *peer_probe)
{
    if (!peer_probe || --peer_probe->holds)
        return;
    hw_fd_close(&peer_probe->probe.fd);
    free(peer_probe);
}

void hw_gpu_peer_probe_uuid(const struct hw_gpu_peer_probe *peer_probe, uint8_t uuid[16])
{
    static const struct hw_gpu_p2p_probe none;

    memcpy(uuid, (peer_probe ? &peer_probe->probe : &none)->uuid, sizeof(none.uuid));
}

static int test_peer_probe(struct hw_gpu_view *view)
{
    struct hw_gpu_peer_probe *peer_probe = view->peer_probe;
    uint64_t bit = UINT64_C(1) << view->device->ordinal;

    if (!peer_probe || peer_probe->passed & bit)
        return HAUL_OK;

    int status = hw_gpu_p2p_probe_test(view->device, &peer_probe->probe);

    peer_probe->passed |= status ? 0 : bit;
    return status;
}

/* Lets the view's GPU reach memory that another GPU of this process holds. */
static int reach_peer(const struct hw_gpu_view *view)
{
    struct hw_gpu_device *owner;
    unsigned access = 0;
    int status = hw_gpu_device(view->share.device, &owner);

    if (status)
        return status;

    CUresult result = hw_cuda.CtxEnablePeerAccess(owner->context, 0);

    if (result && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        return hw_cuda_status(result, "CtxEnablePeerAccess");
    hw_cuda.PointerGetAttribute(&access, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, view->share.base);
    if (access != CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE)
        return hw_fail(HAUL_ENOPATH, "GPU %d was not given access to the memory of GPU %d",
                       view->device->ordinal, owner->ordinal);
    return HAUL_OK;
}

static int map_address(struct hw_gpu_view *view)
{
    view->address = view->share.base;
    return view->share.device < 0 || view->share.device == view->device->ordinal ? HAUL_OK
                                                                                 : reach_peer(view);
}

static int map_handle(struct hw_gpu_view *view)
{
    CUipcMemHandle handle;
    CUdeviceptr base;
    size_t size;

    memcpy(&handle, view->share.handle, sizeof(handle));

    int status = hw_gpu_ipc_handle_open(view->device, &handle, &view->address);

    if (status)
        return status;
    status = HW_CUDA(MemGetAddressRange, &base, &size, view->address);
    if (!status && !hw_within(view->address, view->share.size, base, size))
        return hw_fail(HAUL_EIO, "the peer's allocation is smaller than it says");
    return status;
}

static int map_chunk(struct hw_gpu_view *view, const struct hw_gpu_chunk *chunk)
{
    if (!chunk->size || chunk->size > view->share.size - view->mapped)
        return hw_fail(HAUL_EIO, "the peer's chunks do not fit its region");

    int status = hw_gpu_chunk_map(chunk, view->share.kind == HW_GPU_SHARE_FABRIC,
                                  view->address + view->mapped);

    if (!status)
        view->mapped += chunk->size;
    return status;
}

static int map_chunks(struct hw_gpu_view *view)
{
    uint64_t start = view->mapped;
    int status = HAUL_OK;

    if (!view->address)
        status = HW_CUDA(MemAddressReserve, &view->address, view->share.size, 0, 0, 0);
    for (unsigned i = 0; !status && i < view->chunk_count; i++)
        status = map_chunk(view, &view->chunks[i]);
    if (!status)
        status =
            hw_gpu_chunks_allow(view->device->ordinal, view->address + start, view->mapped - start);
    return !status && view->mapped < view->share.size ? HAUL_PENDING : status;
}

/* Pins one more piece. A failure says nothing about GPU memory, so it is never HAUL_EIO. */
static int map_host(struct hw_gpu_view *view)
{
    if (!view->address) {
        void *base;

        if (hw_shm_map(view->chunks[0].fd, view->share.offset, view->share.size, &base))
            return HAUL_ERESOURCE;
        madvise(base, view->share.size, MADV_DONTFORK);
        madvise(base, view->share.size, MADV_DONTDUMP);
        view->address = (uintptr_t)base;
    }

    uint64_t at = view->address + view->mapped;
    uint64_t size =
        hw_min(HW_GPU_PIN_PIECE - at % HW_GPU_PIN_PIECE, view->share.size - view->mapped);

    if (view->closing)
        return hw_fail(HAUL_ECANCELED, "the view was closed");
    if (view->mapped)
        nanosleep(&(struct timespec){.tv_nsec = PIN_PAUSE_NS}, NULL);
    if (hw_gpu_pin(at, size))
        return HAUL_ENOPATH;
    view->mapped += size;
    return view->mapped < view->share.size ? HAUL_PENDING : HAUL_OK;
}

static void finish_mapping(struct hw_gpu_view *view, int status)
{
    view->status = status;
    if (status < 0)
        snprintf(view->error, sizeof(view->error), "%s", hw_error());
}

static void run_map(struct hw_gpu_task *task)
{
    static int (*const map[])(struct hw_gpu_view *) = {
        [HW_GPU_SHARE_ADDRESS] = map_address, [HW_GPU_SHARE_HANDLE] = map_handle,
        [HW_GPU_SHARE_CHUNKS] = map_chunks,   [HW_GPU_SHARE_FABRIC] = map_chunks,
        [HW_GPU_SHARE_HOST] = map_host,
    };
    struct hw_gpu_view *view = HW_CONTAINER(task, struct hw_gpu_view, map);
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(view->device, &scope);

    if (!status) {
        status = test_peer_probe(view);
        if (!status)
            status = map[view->share.kind](view);
        if (!status)
            hw_gpu_buffers_stock(view->device);
        hw_gpu_exit(&scope);
    }
    while (view->chunk_count)
        hw_fd_close(&view->chunks[--view->chunk_count].fd);
    finish_mapping(view, status);
    if (status == HAUL_PENDING && view->share.kind == HW_GPU_SHARE_HOST)
        hw_gpu_worker_submit(task);
    else
        atomic_store(&view->busy, false);
}

/* False if it has more to do: host memory is unpinned a piece at a time. */
static bool unmap(struct hw_gpu_view *view)
{
    if (view->share.kind == HW_GPU_SHARE_HANDLE) {
        hw_gpu_ipc_handle_close(view->device, view->address);
    } else if (view->share.kind == HW_GPU_SHARE_HOST && view->mapped) {
        uint64_t last = view->address + view->mapped - 1;
        uint64_t start = hw_max(view->address, last - last % HW_GPU_PIN_PIECE);

        hw_cuda.MemHostUnregister(hw_pointer(start));
        view->mapped = start - view->address;
        return false;
    } else if (view->share.kind == HW_GPU_SHARE_HOST) {
        munmap(hw_pointer(view->address), view->share.size);
    } else if (view->share.kind != HW_GPU_SHARE_ADDRESS) {
        if (view->mapped)
            hw_cuda.MemUnmap(view->address, view->mapped);
        hw_cuda.MemAddressFree(view->address, view->share.size);
    }
    return true;
}

static void run_close(struct hw_gpu_task *task)
{
    struct hw_gpu_view *view = HW_CONTAINER(task, struct hw_gpu_view, close);
    struct hw_gpu_scope scope;
    bool done = true;

    if (view->address && !hw_gpu_enter(view->device, &scope)) {
        done = unmap(view);
        hw_gpu_exit(&scope);
    }
    if (!done) {
        hw_gpu_worker_submit(task);
        return;
    }
    unmapping -= !task->stalls;
    hw_gpu_peer_probe_put(view->peer_probe);
    free(view);
}

static unsigned traits_of(const struct hw_gpu_view *view)
{
    const struct hw_gpu_share *share = &view->share;
    const uint8_t *uuid = view->device->probe.uuid;
    bool other =
        share->kind == HW_GPU_SHARE_ADDRESS
            ? share->device != view->device->ordinal
            : !view->peer_probe || memcmp(view->peer_probe->probe.uuid, uuid, sizeof(CUuuid)) != 0;
    bool small = share->kind == HW_GPU_SHARE_HOST ||
                 (share->kind == HW_GPU_SHARE_HANDLE && share->size % LARGE_PAGE);

    return (other ? HW_GPU_OTHER_GPU : 0) | (small ? HW_GPU_SMALL_PAGES : 0);
}

static void start_mapping(struct hw_gpu_view *view)
{
    atomic_store(&view->busy, true);
    hw_gpu_worker_submit(&view->map);
}

int hw_gpu_view_open(int device, const struct hw_gpu_share *share,
                     struct hw_gpu_peer_probe *peer_probe, struct hw_gpu_view **view)
{
    bool stalls = share->kind == HW_GPU_SHARE_HANDLE || share->kind == HW_GPU_SHARE_HOST;
    struct hw_gpu_device *opened;
    int status = hw_gpu_device(device, &opened);

    if (status)
        return status;
    *view = malloc(sizeof(**view));
    if (!*view)
        return hw_no_memory("a view of GPU memory");
    **view = (struct hw_gpu_view){
        .device = opened,
        .share = *share,
        .peer_probe = peer_probe,
        .map = {run_map},
        .close = {run_close, .stalls = stalls ? opened : NULL},
        .status = HAUL_PENDING,
    };
    (*view)->traits = traits_of(*view);
    if (peer_probe)
        peer_probe->holds++;
    if (share->kind == HW_GPU_SHARE_ADDRESS || share->kind == HW_GPU_SHARE_HANDLE)
        start_mapping(*view);
    return HAUL_OK;
}

unsigned hw_gpu_view_traits(const struct hw_gpu_view *view)
{
    return view->traits;
}

int hw_gpu_view_poll(struct hw_gpu_view *view, uint64_t *shift)
{
    if (atomic_load(&view->busy))
        return HAUL_PENDING;
    if (view->status < 0)
        return hw_fail(view->status, "GPU %d cannot map the peer's memory: %s",
                       view->device->ordinal, view->error);
    *shift = view->address - view->share.base;
    return view->status;
}

bool hw_gpu_view_needs_chunks(struct hw_gpu_view *view, uint64_t *address)
{
    if (atomic_load(&view->busy) || view->status != HAUL_PENDING)
        return false;
    *address = view->share.base + view->mapped;
    return true;
}

void hw_gpu_view_add_chunks(struct hw_gpu_view *view, const struct hw_gpu_chunk *chunks,
                            unsigned count)
{
    if (!count) {
        finish_mapping(view, HAUL_ENOPATH);
        return;
    }
    memcpy(view->chunks, chunks, count * sizeof(*chunks));
    view->chunk_count = count;
    start_mapping(view);
}

void hw_gpu_view_close(struct hw_gpu_view *view)
{
    view->closing = true;
    unmapping += !view->close.stalls;
    hw_gpu_worker_submit(&view->close);
}

bool hw_gpu_is_unmapping(void)
{
    return unmapping;
}
