/*
 * The keys of the lane "cuda-ipc". A key describes the allocations behind a region, and the
 * initiator maps them. Where they are chunks of virtual memory, it asks for their descriptors a few
 * at a time, since there may be thousands.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "local_backend/cuda_key.h"
#include "plugin/base/arena.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

/* The driver packs small allocations into pages of this size, and a mapping shows whole pages. */
#define GPU_PAGE (2 * HW_MIB)

struct cuda_key {
    struct hw_key *key;
    struct cuda_memory memory;
    int first_device; /* the GPU whose mapping core waits for, or -1 */
    bool listed;      /* it is in cuda_ipc.mapping */
    TAILQ_ENTRY(cuda_key) in_list;
};

/* The whole pages of mem_alloc() memory that hold the region. */
static int share_host(struct hw_lane *lane, const struct hw_extent *region,
                      struct hw_gpu_share *share)
{
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);

    *share = (struct hw_gpu_share){HW_GPU_SHARE_ADDRESS, -1, region->address, region->length};
    if (region->flags & HAUL_REGION_PINNED && local_same_process(lane->conn))
        return HAUL_OK;

    const struct hw_arena *arena = hw_arena_hold_shared(region->address, region->length);

    if (!arena)
        return hw_fail(HAUL_ENOPATH, "the region is not in memory from mem_alloc()");
    share->kind = HW_GPU_SHARE_HOST;
    share->base -= share->base % page;
    share->size = hw_round_up(region->address + region->length, page) - share->base;
    share->offset = share->base - (uintptr_t)arena->address;

    int status = local_check_exposure(lane->conn, region, (uintptr_t)arena->address, arena->length);

    hw_arena_drop(arena);
    return status;
}

static int share_gpu(struct hw_lane *lane, const struct hw_extent *region,
                     struct hw_gpu_share *share)
{
    int status = hw_gpu_share(region->device, region->address, region->length,
                              local_same_process(lane->conn), share);

    if (status)
        return status;

    uint64_t base = share->base - share->base % GPU_PAGE;

    status = local_check_exposure(lane->conn, region, base,
                                  hw_round_up(share->base + share->size, GPU_PAGE) - base);
    return status ? status : cuda_probes_send(&cuda_ipc_of(lane)->probes, lane, region->device);
}

static int share_region(struct hw_lane *lane, const struct hw_extent *region,
                        struct hw_gpu_share *share)
{
    return (region->memory == HAUL_MEMORY_CUDA ? share_gpu : share_host)(lane, region, share);
}

int cuda_key_export(struct hw_lane *lane, const struct hw_extent *region, void *mem,
                    struct hw_msg *out)
{
    struct cuda_ipc *ipc = cuda_ipc_of(lane);
    struct hw_writer writer = hw_writer_on(ipc->msg, sizeof(ipc->msg));
    struct hw_gpu_share share;
    int status = share_region(lane, region, &share);

    if (status)
        return status;
    hw_gpu_share_put(&writer, &share);
    *out = (struct hw_msg){.data = ipc->msg, .length = writer.used};
    return HAUL_OK;
}

/* A key that a transfer waits for goes ahead of the early ones. */
static void list(struct cuda_ipc *ipc, struct cuda_key *ours)
{
    struct cuda_key *next;

    TAILQ_FOREACH(next, &ipc->mapping, in_list)
        if (next->key->early && !ours->key->early)
            break;
    if (next)
        TAILQ_INSERT_BEFORE(next, ours, in_list);
    else
        TAILQ_INSERT_TAIL(&ipc->mapping, ours, in_list);
    ours->listed = true;
}

int cuda_key_map(struct hw_key *key, int device, uint64_t *shift, unsigned *traits)
{
    struct cuda_key *ours = key->priv;
    int status = cuda_memory_map(&ours->memory, device, shift, traits);

    if (status == HAUL_PENDING && !ours->listed) {
        list(cuda_ipc_of(key->lane), ours);
        hw_conn_wake(key->lane->conn);
    }
    return status;
}

int cuda_key_import(struct hw_key *key, const struct hw_msg *in)
{
    struct hw_reader reader = hw_reader_on(in->data, in->length);
    struct hw_gpu_share share;
    struct cuda_ipc *ipc = cuda_ipc_of(key->lane);
    unsigned traits = 0;
    uint64_t shift;
    int status = hw_gpu_share_get(&reader, local_same_process(key->lane->conn), &share);

    if (status)
        return status;
    if (!hw_within(key->region->address, key->region->length, share.base, share.size))
        return hw_fail(HAUL_EIO, "the peer's allocation does not hold its region");

    struct cuda_key *ours = malloc(sizeof(*ours));

    if (!ours)
        return hw_no_memory("a key");
    *ours = (struct cuda_key){key, {share, cuda_probes_find(&ipc->probes, &share)}, ipc->device};
    key->priv = ours;
    if (ours->first_device >= 0)
        status = cuda_key_map(key, ours->first_device, &shift, &traits);
    if (status < 0)
        cuda_key_close(key);
    return status;
}

void cuda_key_close(struct hw_key *key)
{
    struct cuda_ipc *ipc = cuda_ipc_of(key->lane);
    struct cuda_key *ours = key->priv;

    if (ipc->asked_key == ours)
        ipc->asked_key = NULL;
    if (ours->listed)
        TAILQ_REMOVE(&ipc->mapping, ours, in_list);
    cuda_memory_close(&ours->memory);
    free(ours);
    key->priv = NULL;
}

static void ask(struct cuda_ipc *ipc, struct cuda_key *key, struct hw_gpu_view *view,
                uint64_t address)
{
    uint8_t data[1 + 8 + 8 + 1];
    struct hw_writer out = hw_writer_on(data, sizeof(data));

    hw_put_int(&out, CUDA_IPC_ASK, 1);
    hw_put_int(&out, key->key->region->id, 8);
    hw_put_int(&out, hw_max(address, key->key->region->address), 8);
    hw_put_int(&out, key->memory.share.kind == HW_GPU_SHARE_FABRIC, 1);
    ipc->asked = !local_send(&ipc->lane, &(struct hw_msg){.data = data, .length = out.used});
    ipc->asked_key = key;
    ipc->asked_view = view;
    if (!ipc->asked)
        hw_gpu_view_add_chunks(view, NULL, 0);
}

/* False while a view of the key is not ready. */
static bool advance_key(struct cuda_ipc *ipc, struct cuda_key *key)
{
    struct cuda_view *entry;
    bool ready = true;

    SLIST_FOREACH(entry, &key->memory.views, in_list) {
        uint64_t address;

        if (!ipc->asked && hw_gpu_view_needs_chunks(entry->view, &address))
            ask(ipc, key, entry->view, address);

        int status = hw_gpu_view_poll(entry->view, &address);

        ready &= status != HAUL_PENDING;
        if (status == HAUL_EIO)
            cuda_ring_refuse(ipc->lane.conn);
        if (status != HAUL_PENDING && entry->device == key->first_device) {
            key->first_device = -1;
            hw_key_done(key->key, status);
        }
    }
    return ready;
}

bool cuda_keys_progress(struct cuda_ipc *ipc)
{
    struct cuda_key *key;
    bool worked = false;

    /* Pinning a large region takes seconds, which is no reason to give the connection up. */
    if (!TAILQ_EMPTY(&ipc->mapping) && ipc->worker_steps != hw_gpu_worker_steps()) {
        ipc->worker_steps = hw_gpu_worker_steps();
        hw_conn_moved(ipc->lane.conn);
    }
    while ((key = TAILQ_FIRST(&ipc->mapping)) && advance_key(ipc, key)) {
        TAILQ_REMOVE(&ipc->mapping, key, in_list);
        key->listed = false;
        hw_conn_moved(ipc->lane.conn);
        worked = true;
    }
    return worked;
}

static int export_host(const struct hw_extent *region, struct hw_gpu_chunk *chunk, unsigned *count)
{
    const struct hw_arena *arena = hw_arena_hold_shared(region->address, region->length);

    if (!arena)
        return hw_fail(HAUL_ERANGE, "the region is not in memory from mem_alloc()");
    *chunk = (struct hw_gpu_chunk){arena->length, fcntl(arena->fd, F_DUPFD_CLOEXEC, 0)};
    hw_arena_drop(arena);
    *count = chunk->fd >= 0;
    return *count ? HAUL_OK : hw_fail(HAUL_ERESOURCE, "no descriptor was free: %m");
}

static int export_chunks(struct hw_lane *lane, struct hw_reader *in, struct hw_gpu_chunk *chunks,
                         unsigned *count, bool *fabric)
{
    void *mem;
    const struct hw_extent *region = hw_conn_region(lane->conn, hw_get_int(in, 8), &mem);
    uint64_t address = hw_get_int(in, 8);

    *fabric = hw_get_int(in, 1);
    if (!region)
        return hw_fail(HAUL_EREVOKED, "the region is gone");
    /* Nothing makes the peer ask for a key first. */
    if (!lane->conn->same_user && share_region(lane, region, &(struct hw_gpu_share){0}))
        return HAUL_ENOPATH;
    if (region->memory == HAUL_MEMORY_HOST && !*fabric)
        return export_host(region, chunks, count);
    if (in->bad || region->memory != HAUL_MEMORY_CUDA ||
        !hw_within(address, 1, region->address, region->length))
        return hw_fail(HAUL_ERANGE, "the region has no GPU memory at that address");
    return hw_gpu_share_chunks(region->device, address, region->address + region->length - address,
                               *fabric, chunks, count);
}

int cuda_keys_answer(struct hw_lane *lane, struct hw_reader *in)
{
    struct hw_gpu_chunk chunks[HW_GPU_MAX_CHUNKS];
    int fds[HW_GPU_MAX_CHUNKS];
    uint8_t data[2 + HW_GPU_MAX_CHUNKS * (8 + sizeof(chunks->fabric)) + 256];
    struct hw_writer out = hw_writer_on(data, sizeof(data));
    unsigned count = 0;
    bool fabric;
    int status = export_chunks(lane, in, chunks, &count, &fabric);

    hw_put_int(&out, fabric ? CUDA_IPC_FABRIC : CUDA_IPC_CHUNKS, 1);
    hw_put_int(&out, count, 1);
    for (unsigned i = 0; i < count; i++) {
        hw_put_int(&out, chunks[i].size, 8);
        if (fabric)
            hw_put(&out, chunks[i].fabric, sizeof(chunks->fabric));
        fds[i] = chunks[i].fd;
    }
    hw_put_text(&out, status ? hw_error() : "");
    status = local_send(lane, &(struct hw_msg){data, out.used, fds, fabric ? 0 : count});
    while (count)
        hw_fd_close(&fds[--count]);
    return status;
}

int cuda_keys_take(struct cuda_ipc *ipc, struct hw_reader *in, const struct hw_msg *message,
                   bool fabric)
{
    struct hw_gpu_chunk chunks[HW_GPU_MAX_CHUNKS];
    unsigned count = (unsigned)hw_get_int(in, 1);
    char reason[256];

    if (!ipc->asked || count > HW_GPU_MAX_CHUNKS)
        return hw_fail(HAUL_EIO, "the peer sent GPU memory that nobody asked for");
    for (unsigned i = 0; i < count; i++) {
        chunks[i] = (struct hw_gpu_chunk){hw_get_int(in, 8), -1};
        if (fabric)
            hw_get(in, chunks[i].fabric, sizeof(chunks->fabric));
    }
    hw_get_text(in, reason);
    ipc->asked = false;
    hw_conn_moved(ipc->lane.conn);
    hw_conn_wake(ipc->lane.conn);
    if (!ipc->asked_key)
        return HAUL_OK;
    for (unsigned i = 0; i < count && i < message->fd_count; i++) {
        chunks[i].fd = message->fds[i];
        message->fds[i] = -1;
    }
    if (!count)
        hw_set_error("%s", reason);
    hw_gpu_view_add_chunks(ipc->asked_view, chunks, count);
    return HAUL_OK;
}
