/* Gives the GPU cases their context, streams, spinning kernels, memory and links. */
#include "test/gpu/helpers.h"

#include <stdatomic.h>

struct g_flag {
    _Atomic uint32_t value;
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

unsigned g_sim_count(const char *name)
{
    return ((unsigned (*)(void))t_cuda_symbol(name))();
}

static void mend(void *unused)
{
    CHECK(!unsetenv("HAUL_TEST_GPU_FAULT"));
}

void g_sim_fault(const char *name)
{
    if (t_cuda_missing() || !g_simulated())
        t_skip("only the simulated driver has this fault");
    CHECK(!setenv("HAUL_TEST_GPU_FAULT", name, 1));
    t_defer(mend, NULL);
}

static CUfunction spin_kernel;

void g_spin_load(void)
{
    static const char text[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                               ".visible .entry spin(.param .u64 length) {\n"
                               "  .reg .u64 end, now; .reg .pred early;\n"
                               "  ld.param.u64 end, [length];\n"
                               "  mov.u64 now, %globaltimer; add.u64 end, end, now;\n"
                               "wait: mov.u64 now, %globaltimer; setp.lt.u64 early, now, end;\n"
                               "  @early bra wait; ret; }\n";
    CUmodule module;

    CU(cuModuleLoadData, &module, text);
    CU(cuModuleGetFunction, &spin_kernel, module, "spin");
}

void g_spin(CUstream stream, int64_t us, bool fill)
{
    int sms = 0, threads = 0;
    int64_t ns = us * 1000;

    CU(cuDeviceGetAttribute, &sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
    CU(cuDeviceGetAttribute, &threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0);

    unsigned blocks = !fill ? 1 : sms ? (unsigned)(sms * threads / 512) : 2;

    CU(cuLaunchKernel, spin_kernel, blocks, 1, 1, 512, 1, 1, 0, stream, (void *[]){&ns}, NULL);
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

void g_map(const struct t_buf *buf, size_t first, size_t count, CUmemAllocationHandleType export_as)
{
    CUmemAllocationProp kind = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = export_as,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, t_initiator ? t_config.gpu : t_config.peer_gpu},
    };
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    for (size_t i = first; i < first + count; i++) {
        CUmemGenericAllocationHandle handle;

        CU(cuMemCreate, &handle, CHUNK, &kind, 0);
        CU(cuMemMap, buf->address + i * CHUNK, CHUNK, 0, handle, 0);
        CU(cuMemRelease, handle);
    }
    CU(cuMemSetAccess, buf->address + first * CHUNK, count * CHUNK, &access, 1);
}

struct t_buf *g_virtual(size_t chunks, CUmemAllocationHandleType export_as, uint64_t seed)
{
    struct t_buf *buf = t_alloc(sizeof(*buf));
    CUdeviceptr base;

    CU(cuMemAddressReserve, &base, (chunks + 1) * CHUNK, 0, 0, 0);
    *buf = (struct t_buf){T_CUDA, base, chunks * CHUNK};
    g_map(buf, 0, chunks, export_as);
    if (seed)
        t_fill(buf, seed);
    return t_defer(free_virtual, buf);
}

struct g_flag *g_block_stream(CUstream stream)
{
    struct g_flag *flag = t_at(g_pinned(sizeof(*flag), 0), 0);

    CU(cuStreamWaitValue32, stream, (uintptr_t)flag, 1, CU_STREAM_WAIT_VALUE_GEQ);
    return flag;
}

void g_set_flag(struct g_flag *flag)
{
    flag->value = 1;
}

bool g_is_idle(CUstream stream)
{
    CUresult result = CU_RESULT(cuStreamQuery, stream);

    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY);
    return result == CUDA_SUCCESS;
}

struct t_link g_link(struct t_buf *buf, const char *options)
{
    return t_link_buf(t_other, buf, 0, options);
}

struct haul_xfer_info g_run(haul_xfer_t xfer, const char *path)
{
    CHECK_OK(t_run(xfer, NULL));

    struct haul_xfer_info info = t_xfer_info(xfer);

    CHECK_THAT(!strcmp(info.path, path), "took %s, not %s: %s", info.path, path, info.why);
    return info;
}

void g_exchange(struct t_buf *buf, const char *path, const char *why)
{
    struct t_link link = g_link(buf, NULL);
    size_t half = buf->size / 2;

    if (t_initiator) {
        CHECK_HAS(g_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, half), path).why, why);
        g_run(t_prepare_one(&link, HAUL_READ, half, half, half), path);
    }
    t_barrier(t_other);
    CHECK_BYTES(buf, 0, half, T_INITIATOR_SEED, 0);
    CHECK_BYTES(buf, half, half, T_TARGET_SEED, half);
}
