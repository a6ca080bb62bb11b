/* Opens each GPU on first use, and closes them all when the process's last agent leaves. */
#include "plugin/gpu/device/device.h"

#include <stdlib.h>

#include "plugin/base/sys.h"
#include "plugin/gpu/device/worker.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/kernel.h"
#include "plugin/gpu/memory/buffer.h"
#include "plugin/gpu/sync/flag.h"
#include "plugin/gpu/weights/args.h"

/* kernel.cu as machine code for some GPUs, and as text that the driver compiles for any other. */
extern const unsigned char hw_gpu_kernel_code[], hw_gpu_kernel_ptx[];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hw_gpu_device *_Atomic devices[HW_GPU_MAX_DEVICES];
static unsigned agents;

int hw_gpu_enter_ordinal(int ordinal, struct hw_gpu_scope *scope)
{
    struct hw_gpu_device *device;
    int status = hw_gpu_device(ordinal, &device);

    return status ? status : hw_gpu_enter(device, scope);
}

/*
 * Asking for a function loads it now. Loading it at its first launch would wait for a stream that
 * we hold.
 */
static int load_image(struct hw_gpu_device *device, const void *image)
{
    const struct {
        CUfunction *function;
        const char *name;
    } kernels[] = {
        {&device->copy_kernel, HW_GPU_COPY_KERNEL},
        {&device->short_kernel, HW_GPU_SHORT_KERNEL},
        {&device->tile_kernel, HW_GPU_TILE_KERNEL},
        {&device->short_tile_kernel, HW_GPU_SHORT_TILE_KERNEL},
        {&device->fetching_kernel, HW_GPU_FETCHING_KERNEL},
        {&device->sort_kernel, HW_GPU_SORT_KERNEL},
        {&device->counter_kernel, HW_GPU_COUNTER_KERNEL},
        {&device->cue_kernel, HW_GPU_CUE_KERNEL},
        {&device->weights_kernels[0], HW_GPU_UPDATE_KERNEL},
        {&device->weights_kernels[1], HW_GPU_APPLY_KERNEL},
        {&device->weights_kernels[2], HW_GPU_DIGEST_KERNEL},
        {&device->weights_kernels[3], HW_GPU_CLEAR_KERNEL},
    };
    int status = HW_CUDA(ModuleLoadData, &device->module, image);

    if (status) {
        device->module = NULL;
        return status;
    }
    for (size_t i = 0; !status && i < HW_COUNT(kernels); i++)
        status = HW_CUDA(ModuleGetFunction, kernels[i].function, device->module, kernels[i].name);
    if (status) {
        hw_cuda.ModuleUnload(device->module);
        device->module = NULL;
        for (size_t i = 0; i < HW_COUNT(kernels); i++)
            *kernels[i].function = NULL;
    }
    return status;
}

/* A driver reads no machine code from a toolkit of a later major version. */
static void load_kernels(struct hw_gpu_device *device)
{
    int version = 0;

    hw_cuda.DriverGetVersion(&version);
    if (version / 1000 >= CUDA_VERSION / 1000 && !load_image(device, hw_gpu_kernel_code))
        return;
    if (load_image(device, hw_gpu_kernel_ptx))
        hw_log(HAUL_LOG_WARN,
               "GPU %d cannot load the copy kernel, so the driver copies each block, which is slow "
               "for small ones: %s",
               device->ordinal, hw_error());
}

static int create_streams(struct hw_gpu_device *device)
{
    int lowest;
    int highest;
    int status = HW_CUDA(CtxGetStreamPriorityRange, &lowest, &highest);

    for (int i = 0; !status && i < HW_GPU_STREAMS; i++) {
        /* A larger number is a lower priority. Long copies stay above the default, the lowest. */
        bool yields = i < HW_GPU_STREAM_URGENT && highest + 1 < lowest;

        status = HW_CUDA(StreamCreateWithPriority, &device->streams[i], CU_STREAM_NON_BLOCKING,
                         highest + yields);
    }
    return status;
}

static void close_device(struct hw_gpu_device *device)
{
    struct hw_gpu_scope scope;
    bool entered = device->context && !hw_gpu_enter(device, &scope);

    hw_gpu_flags_free(device);
    hw_gpu_buffers_free(device);
    for (int i = 0; entered && i < HW_GPU_STREAMS; i++)
        if (device->streams[i])
            hw_cuda.StreamDestroy(device->streams[i]);
    if (entered && device->capture_test_stream)
        hw_cuda.StreamDestroy(device->capture_test_stream);
    if (entered && device->module)
        hw_cuda.ModuleUnload(device->module);
    if (entered)
        hw_gpu_exit(&scope);
    if (device->context)
        hw_cuda.DevicePrimaryCtxRelease(device->handle);
    hw_fd_close(&device->probe.fd);
    hw_nvml_close(&device->nvml);
    pthread_mutex_destroy(&device->counter_lock);
    pthread_mutex_destroy(&device->wait_lock);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

static int start_device(struct hw_gpu_device *device)
{
    struct hw_gpu_scope scope;
    int status = hw_cuda_load();

    if (!status)
        status = HW_CUDA(DeviceGet, &device->handle, device->ordinal);
    if (!status)
        status = HW_CUDA(DeviceGetUuid, (CUuuid *)device->probe.uuid, device->handle);
    if (!status)
        status = HW_CUDA(DevicePrimaryCtxRetain, &device->context, device->handle);
    if (!status)
        status = hw_gpu_enter(device, &scope);
    if (status)
        return status;
    device->queues = hw_gpu_count_queues(device->handle);
    load_kernels(device);
    status = create_streams(device);
    if (!status)
        hw_gpu_p2p_probe_make(device);
    hw_gpu_exit(&scope);
    return status ? status : hw_gpu_worker_start();
}

static int open_device(int ordinal)
{
    struct hw_gpu_device *device = calloc(1, sizeof(*device));

    if (!device)
        return hw_no_memory("a GPU");
    device->ordinal = ordinal;
    device->probe.fd = -1;
    pthread_mutex_init(&device->counter_lock, NULL);
    pthread_mutex_init(&device->wait_lock, NULL);
    pthread_mutex_init(&device->lock, NULL);

    int status = start_device(device);

    if (status)
        close_device(device);
    else
        atomic_store(&devices[ordinal], device);
    return status;
}

int hw_gpu_device(int ordinal, struct hw_gpu_device **device)
{
    int status = HAUL_OK;

    if (ordinal < 0 || ordinal >= HW_GPU_MAX_DEVICES)
        return hw_fail(HAUL_ELIMIT, "GPU %d is not among the first %d", ordinal,
                       HW_GPU_MAX_DEVICES);
    if (!atomic_load(&devices[ordinal])) {
        pthread_mutex_lock(&lock);
        if (!atomic_load(&devices[ordinal]))
            status = open_device(ordinal);
        pthread_mutex_unlock(&lock);
    }
    *device = atomic_load(&devices[ordinal]);
    return status;
}

void hw_gpu_ref(void)
{
    pthread_mutex_lock(&lock);
    agents++;
    pthread_mutex_unlock(&lock);
}

void hw_gpu_unref(void)
{
    pthread_mutex_lock(&lock);
    if (!--agents) {
        hw_gpu_worker_stop();
        for (int i = 0; i < HW_GPU_MAX_DEVICES; i++)
            if (atomic_load(&devices[i]))
                close_device(atomic_exchange(&devices[i], NULL));
    }
    pthread_mutex_unlock(&lock);
}

/* CUDA does not work in a forked child. An extra reference keeps it from closing its parent's GPUs.
 */
static void forget_parent(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (int i = 0; i < HW_GPU_MAX_DEVICES; i++)
        if (atomic_load(&devices[i]))
            agents++;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}
