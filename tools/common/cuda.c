/* GPU and pinned memory, through a driver that is loaded on first use. */
#include "config.h"
#include "tools/common/pool.h"
#include "tools/common/tool.h"

#if HAVE_CUDA
#include <dlfcn.h>

#include "tools/common/driver.h"

#define GPU_PAGE (UINT64_C(2) << 20)
/* As PyTorch's expandable segments have it. */
#define VMM_CHUNK (UINT64_C(20) << 20)

static void *driver;
static int current_gpu = -1;
/* Looked up once, because the baseline times them. */
static __typeof__(cuMemcpyAsync) *copy_async;
static __typeof__(cuStreamSynchronize) *synchronize;

void *cuda_symbol(const char *name)
{
    void *function = dlsym(driver, name);

    if (!function)
        die("the CUDA driver is too old: it lacks %s", name);
    return function;
}

void cuda_check(CUresult result, const char *call)
{
    const char *text = NULL;

    if (result == CUDA_SUCCESS)
        return;
    DRIVER(cuGetErrorString)(result, &text);
    die("%s failed: %s", call, text ? text : "unknown error");
}

void cuda_use(int gpu)
{
    CUcontext context;
    CUdevice device;

    if (gpu == current_gpu)
        return;
    if (!driver) {
        driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
        if (!driver)
            die("this memory needs the CUDA driver: %s", dlerror());
        CALL(cuInit, 0);
        copy_async = DRIVER(cuMemcpyAsync);
        synchronize = DRIVER(cuStreamSynchronize);
    }
    CALL(cuDeviceGet, &device, gpu);
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxSetCurrent, context);
    current_gpu = gpu;
}

static uint64_t vmm_size(const struct pool *pool)
{
    return (pool->size + VMM_CHUNK - 1) / VMM_CHUNK * VMM_CHUNK;
}

static CUdeviceptr vmm_allocate(const struct pool *pool)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = pool->gpu};
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    CUmemAccessDesc access = {.location = location, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr base;

    if (pool->memory == MEMORY_VMM)
        kind.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CALL(cuMemAddressReserve, &base, vmm_size(pool), 0, 0, 0);
    for (uint64_t offset = 0; offset < pool->size; offset += VMM_CHUNK) {
        CUmemGenericAllocationHandle chunk;

        CALL(cuMemCreate, &chunk, VMM_CHUNK, &kind, 0);
        CALL(cuMemMap, base + offset, VMM_CHUNK, 0, chunk, 0);
        CALL(cuMemRelease, chunk);
    }
    CALL(cuMemSetAccess, base, vmm_size(pool), &access, 1);
    return base;
}

void cuda_allocate(struct pool *pool)
{
    CUdeviceptr base;

    cuda_use(pool->gpu);
    if (pool->memory == MEMORY_PINNED) {
        CALL(cuMemHostAlloc, (void **)&pool->base, pool->size, CU_MEMHOSTALLOC_PORTABLE);
        return;
    }
    /* In whole pages, as frameworks allocate, although the counter ends the pool at an odd size. */
    if (pool->memory == MEMORY_CUDA)
        CALL(cuMemAlloc, &base, (pool->size + GPU_PAGE - 1) / GPU_PAGE * GPU_PAGE);
    else
        base = vmm_allocate(pool);
    pool->base = (char *)(uintptr_t)base;
}

void cuda_free(const struct pool *pool)
{
    CUdeviceptr base = (uintptr_t)pool->base;

    cuda_use(pool->gpu);
    if (pool->memory == MEMORY_PINNED) {
        CALL(cuMemFreeHost, pool->base);
    } else if (pool->memory == MEMORY_CUDA) {
        CALL(cuMemFree, base);
    } else {
        for (uint64_t offset = 0; offset < pool->size; offset += VMM_CHUNK)
            CALL(cuMemUnmap, base + offset, VMM_CHUNK);
        CALL(cuMemAddressFree, base, vmm_size(pool));
    }
}

void cuda_copy(int gpu, void *to, const void *from, uint64_t length)
{
    cuda_use(gpu);
    cuda_check(copy_async((uintptr_t)to, (uintptr_t)from, length, CU_STREAM_PER_THREAD),
               "cuMemcpyAsync");
    cuda_check(synchronize(CU_STREAM_PER_THREAD), "cuStreamSynchronize");
}

#else

static _Noreturn void absent(void)
{
    die("this memory needs CUDA, and this build has none: configure with --with-cuda");
}

void cuda_allocate(struct pool *pool)
{
    absent();
}

void cuda_free(const struct pool *pool)
{
    absent();
}

void cuda_copy(int gpu, void *to, const void *from, uint64_t length)
{
    absent();
}

#endif
