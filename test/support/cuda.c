/* The few calls of the CUDA driver that buffers need. No CUDA header is required. */
#include "test/support/internal.h"

#include <dlfcn.h>
#include <pthread.h>

#define CALL(name, parameters, ...)                                                                \
    check_result(#name, ((int(*) parameters)t_cuda_symbol(#name))(__VA_ARGS__))

static void *driver, *context;
static char missing[256];

static void check_result(const char *name, int result)
{
    if (result)
        t_fail("%s gave CUDA error %d", name, result);
}

static void *symbol(const char *name)
{
    void *address = dlsym(driver, name);

    if (!address)
        t_fail("libcuda.so.1 lacks %s", name);
    return address;
}

static void start(void)
{
    int ordinal = t_initiator ? t_config.gpu : t_config.peer_gpu;
    int device, result;

    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        snprintf(missing, sizeof(missing), "no CUDA driver: %s", dlerror());
        return;
    }
    result = ((int (*)(unsigned))symbol("cuInit"))(0);
    if (!result)
        result = ((int (*)(int *, int))symbol("cuDeviceGet"))(&device, ordinal);
    if (!result)
        result = ((int (*)(void **, int))symbol("cuDevicePrimaryCtxRetain"))(&context, device);
    if (result)
        snprintf(missing, sizeof(missing), "no GPU %d: CUDA error %d", ordinal, result);
}

const char *t_cuda_missing(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start);
    return missing[0] ? missing : NULL;
}

void *t_cuda_symbol(const char *name)
{
    if (t_cuda_missing())
        t_fail("%s", missing);
    return symbol(name);
}

void t_cuda_push(void)
{
    int (*push)(void *) = (int (*)(void *))t_cuda_symbol("cuCtxPushCurrent_v2");

    check_result("cuCtxPushCurrent_v2", push(context));
}

void t_cuda_pop(void)
{
    void *popped;

    CALL(cuCtxPopCurrent_v2, (void **), &popped);
}

uint64_t t_cuda_alloc(size_t size)
{
    uint64_t address = 0;

    t_cuda_push();
    CALL(cuMemAlloc_v2, (uint64_t *, size_t), &address, size);
    t_cuda_pop();
    return address;
}

void t_cuda_free(uint64_t address)
{
    t_cuda_push();
    CALL(cuMemFree_v2, (uint64_t), address);
    t_cuda_pop();
}

void t_cuda_read(uint64_t address, void *data, size_t length)
{
    t_cuda_push();
    CALL(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), data, address, length);
    t_cuda_pop();
}

void t_cuda_write(uint64_t address, const void *data, size_t length)
{
    t_cuda_push();
    CALL(cuMemcpyHtoD_v2, (uint64_t, const void *, size_t), address, data, length);
    /* A copy from pageable memory may return before it has reached the GPU. */
    CALL(cuStreamSynchronize, (void *), NULL);
    t_cuda_pop();
}
