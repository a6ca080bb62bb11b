#include "test/gpu/helpers.h"

#include <stdatomic.h>

struct g_gate {
    _Atomic uint32_t open;
};

static void leave(void *unused)
{
    t_cuda_pop();
}

void g_enter(void)
{
    t_cuda_push();
    t_defer(leave, NULL);
}

bool g_simulated(void)
{
    char name[64];

    CU(cuDeviceGetName, name, sizeof(name), 0);
    return strstr(name, "simulated");
}

static void destroy_stream(void *stream)
{
    CU(cuStreamDestroy, stream);
}

CUstream g_stream(void)
{
    CUstream stream;

    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return t_defer(destroy_stream, stream);
}

static struct t_buf *adopt(struct t_buf model, uint64_t seed, void (*release)(void *))
{
    struct t_buf *buf = t_alloc(sizeof(*buf));

    *buf = model;
    t_fill(buf, seed);
    return t_defer(release, buf);
}

static void free_pinned(void *buf)
{
    CU(cuMemFreeHost, t_at(buf, 0));
}

struct t_buf *g_pinned(size_t size, uint64_t seed)
{
    void *address;

    CU(cuMemHostAlloc, &address, size, CU_MEMHOSTALLOC_DEVICEMAP);
    return adopt((struct t_buf){T_HOST, (uintptr_t)address, size}, seed, free_pinned);
}

static void free_pooled(void *buf)
{
    t_buf_free(buf);
}

struct t_buf *g_pooled(size_t size, uint64_t seed)
{
    CUdeviceptr address;

    CU(cuMemAllocAsync, &address, size, NULL);
    CU(cuStreamSynchronize, NULL);
    return adopt((struct t_buf){T_CUDA, address, size}, seed, free_pooled);
}

static void free_virtual(void *arg)
{
    const struct t_buf *buf = arg;

    CU(cuMemUnmap, buf->address, buf->size);
    CU(cuMemAddressFree, buf->address, buf->size + CHUNK);
}

struct t_buf *g_virtual(size_t chunks, bool exportable, uint64_t seed)
{
    CUmemAllocationProp kind = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes =
            exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, t_initiator ? t_config.gpu : t_config.peer_gpu},
    };
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr base;

    CU(cuMemAddressReserve, &base, (chunks + 1) * CHUNK, 0, 0, 0);
    for (size_t i = 0; i < chunks; i++) {
        CUmemGenericAllocationHandle handle;

        CU(cuMemCreate, &handle, CHUNK, &kind, 0);
        CU(cuMemMap, base + i * CHUNK, CHUNK, 0, handle, 0);
        CU(cuMemRelease, handle);
    }
    CU(cuMemSetAccess, base, chunks * CHUNK, &access, 1);

    struct t_buf *buf = t_alloc(sizeof(*buf));

    *buf = (struct t_buf){T_CUDA, base, chunks * CHUNK};
    if (seed)
        t_fill(buf, seed);
    return t_defer(free_virtual, buf);
}

struct g_gate *g_gate(CUstream stream)
{
    struct g_gate *gate = t_at(g_pinned(sizeof(*gate), 0), 0);

    CU(cuStreamWaitValue32, stream, (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_GEQ);
    return gate;
}

void g_open(struct g_gate *gate)
{
    gate->open = 1;
}

bool g_is_idle(CUstream stream)
{
    CUresult result = CU_RESULT(cuStreamQuery, stream);

    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY);
    return result == CUDA_SUCCESS;
}

struct t_link g_link(struct t_buf *buf, const char *options)
{
    struct t_link link = {.buf = buf};

    link.agent = t_agent(t_initiator ? "initiator" : "target", 0, options);
    link.region = t_region(link.agent, buf);

    struct t_blob own = t_export(link.agent, NULL);

    t_send(t_other, own.data, own.length);
    link.blob = t_receive_blob(t_other);
    link.peer = t_load(link.agent, link.blob);
    link.remote = t_swap_u64(t_other, buf->address);
    return link;
}

struct haul_xfer_info g_run(haul_xfer_t xfer, const char *path)
{
    CHECK_OK(t_run(xfer, NULL));

    struct haul_xfer_info info = t_xfer_info(xfer);

    CHECK_THAT(!strcmp(info.path, path), "took %s, not %s: %s", info.path, path, info.why);
    return info;
}
