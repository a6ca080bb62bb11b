/* Reads and changes 64-bit counters in GPU memory. */
#include <stdlib.h>

#include "plugin/gpu/copy/launch.h"
#include "plugin/gpu/gpu.h"

/*
 * A read that takes this long is stuck. Streams that wait for a held one can fill all hardware
 * queues, and then no work of ours runs before that one goes on.
 */
#define STUCK_AFTER (20 * HW_MS)

/* The combined effect of one or more signals on a counter. */
struct change {
    bool sets;
    uint64_t value;
};

struct hw_gpu_signal {
    struct hw_gpu_flag *flag;
    uint64_t address;
    struct change change;
    enum { UNSTARTED, READING, WRITING } phase; /* only an addition without a kernel reads */
};

struct hw_gpu_watch {
    struct hw_gpu_flag *flag; /* down while a read is out */
    uint64_t address;
    int64_t read_at;
    bool known;
    /* Under the device's counter lock. */
    uint64_t expected;    /* the last value read, with the signals that came after that read */
    struct change behind; /* the signals that came after the read that is out */
    LIST_ENTRY(hw_gpu_watch) in_list;
};

static uint64_t changed(uint64_t value, struct change change)
{
    return change.sets ? change.value : value + change.value;
}

static CUstream stream_of(const struct hw_gpu_flag *flag)
{
    return flag->device->streams[HW_GPU_STREAM_COUNTER];
}

static int launch(struct hw_gpu_device *device, CUstream stream, struct hw_gpu_counter_args args)
{
    void *arguments[] = {&args};

    return HW_CUDA(LaunchKernel, device->counter_kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments,
                   NULL);
}

/*
 * Reads into the flag's payload. A copy engine needs no free SM, but the copies of a stream that
 * waits could block it.
 */
static int start_read(struct hw_gpu_flag *flag, CUstream stream, uint64_t address)
{
    uint64_t payload = (uintptr_t)&flag->line->payload;
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(flag->device, &scope);

    if (status)
        return status;
    if (flag->device->counter_kernel && hw_gpu_any_stream_waits())
        status = launch(flag->device, stream,
                        (struct hw_gpu_counter_args){address, payload, HW_GPU_COUNTER_READ});
    else
        status = HW_CUDA(MemcpyAsync, payload, address, sizeof(uint64_t), stream);
    status = hw_gpu_finish_launch(flag, stream, status);
    hw_gpu_exit(&scope);
    return status;
}

static int get_flag(int ordinal, struct hw_gpu_flag **flag)
{
    struct hw_gpu_device *device;
    int status = hw_gpu_device(ordinal, &device);

    return status ? status : hw_gpu_flag_get(device, flag);
}

int hw_gpu_counter_read(int device, uint64_t address, uint64_t *value)
{
    struct hw_gpu_flag *flag = NULL;
    int status = get_flag(device, &flag);

    if (!status)
        status = start_read(flag, flag->device->streams[HW_GPU_STREAM_READ], address);
    if (!status)
        status = hw_gpu_flag_wait(flag);
    if (!status)
        *value = flag->line->payload;
    hw_gpu_flag_put(flag);
    return status;
}

/* ---- Signals ---- */

/* A stream can store a value by itself, with no SM. It cannot add. */
static int start_write(struct hw_gpu_signal *signal, struct change change)
{
    struct hw_gpu_device *device = signal->flag->device;
    CUstream stream = stream_of(signal->flag);
    struct hw_gpu_counter_args args = {signal->address, change.value,
                                       change.sets ? HW_GPU_COUNTER_SET : HW_GPU_COUNTER_ADD};
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(device, &scope);

    if (status)
        return status;
    if (change.sets)
        status = HW_CUDA(StreamWriteValue64, stream, signal->address, change.value,
                         CU_STREAM_WRITE_VALUE_DEFAULT);
    if (!change.sets || (status && device->counter_kernel))
        status = launch(device, stream, args);
    status = hw_gpu_finish_launch(signal->flag, stream, status);
    hw_gpu_exit(&scope);
    signal->phase = WRITING;
    return status;
}

static void tell_watches(const struct hw_gpu_signal *signal, struct change change)
{
    struct hw_gpu_watch *watch;

    LIST_FOREACH(watch, &signal->flag->device->watches, in_list) {
        if (watch->address != signal->address)
            continue;
        watch->expected = changed(watch->expected, change);
        watch->behind = (struct change){watch->behind.sets || change.sets,
                                        changed(watch->behind.value, change)};
    }
}

/* Puts the signal's next operation into the stream, if it is its turn. Needs the counter lock. */
static int advance(struct hw_gpu_signal *signal)
{
    struct hw_gpu_device *device = signal->flag->device;
    struct change change = signal->change;

    if (!device->counter_kernel) {
        if (device->turn && device->turn != signal)
            return HAUL_OK;
        device->turn = signal;
        if (!change.sets && signal->phase == UNSTARTED) {
            signal->phase = READING;
            return start_read(signal->flag, stream_of(signal->flag), signal->address);
        }
        change = (struct change){true, changed(signal->flag->line->payload, change)};
    }

    int status = start_write(signal, change);

    if (!status)
        tell_watches(signal, change);
    return status;
}

int hw_gpu_signal_poll(struct hw_gpu_signal *signal)
{
    struct hw_gpu_device *device = signal->flag->device;
    int status = hw_gpu_flag_poll(signal->flag);

    if (status == HAUL_PENDING)
        return status;
    pthread_mutex_lock(&device->counter_lock);
    if (!status && signal->phase != WRITING) {
        status = advance(signal);
        status = status ? status : HAUL_PENDING;
    }
    if (status != HAUL_PENDING && device->turn == signal)
        device->turn = NULL;
    pthread_mutex_unlock(&device->counter_lock);
    if (status != HAUL_PENDING) {
        hw_gpu_flag_put(signal->flag);
        free(signal);
    }
    return status;
}

int hw_gpu_signal_start(int device, uint64_t address, uint64_t value, bool add,
                        struct hw_gpu_signal **signal)
{
    struct hw_gpu_signal *made = malloc(sizeof(*made));

    if (!made)
        return hw_no_memory("a signal");
    *made = (struct hw_gpu_signal){.address = address, .change = {!add, value}};

    int status = get_flag(device, &made->flag);

    if (status) {
        free(made);
        return status;
    }
    /* The first poll starts it, and so cannot end it with success. */
    status = hw_gpu_signal_poll(made);
    if (status < 0)
        return status;
    *signal = made;
    return HAUL_OK;
}

/* ---- Watches ---- */

/* Needs the counter lock. */
static int read_again(struct hw_gpu_watch *watch)
{
    watch->behind = (struct change){0};
    watch->read_at = hw_now();
    return start_read(watch->flag, stream_of(watch->flag), watch->address);
}

int hw_gpu_watch_open(int device, uint64_t address, struct hw_gpu_watch **watch)
{
    struct hw_gpu_watch *made = calloc(1, sizeof(*made));
    int status = made ? get_flag(device, &made->flag) : hw_no_memory("a counter's watch");

    if (status) {
        free(made);
        return status;
    }
    made->address = address;
    pthread_mutex_lock(&made->flag->device->counter_lock);
    LIST_INSERT_HEAD(&made->flag->device->watches, made, in_list);
    status = read_again(made);
    pthread_mutex_unlock(&made->flag->device->counter_lock);
    if (status)
        hw_gpu_watch_close(made);
    else
        *watch = made;
    return status;
}

int hw_gpu_watch_poll(struct hw_gpu_watch *watch, uint64_t goal, uint64_t *value)
{
    struct hw_gpu_device *device = watch->flag->device;
    int status = hw_gpu_flag_poll(watch->flag);

    pthread_mutex_lock(&device->counter_lock);
    if (!status) {
        watch->known = true;
        watch->expected = changed(watch->flag->line->payload, watch->behind);
        if (watch->flag->line->payload < goal) {
            status = read_again(watch);
            status = status ? status : HAUL_PENDING;
        }
    } else if (status == HAUL_PENDING && watch->known && watch->expected >= goal &&
               hw_now() - watch->read_at > STUCK_AFTER) {
        status = HAUL_OK;
    }
    *value = watch->known ? watch->expected : UINT64_MAX;
    pthread_mutex_unlock(&device->counter_lock);
    return status;
}

bool hw_gpu_watch_close(struct hw_gpu_watch *watch)
{
    struct hw_gpu_device *device = watch->flag->device;

    if (watch->flag->is_work && hw_gpu_flag_poll(watch->flag) == HAUL_PENDING)
        return false;
    pthread_mutex_lock(&device->counter_lock);
    LIST_REMOVE(watch, in_list);
    pthread_mutex_unlock(&device->counter_lock);
    hw_gpu_flag_put(watch->flag);
    free(watch);
    return true;
}
