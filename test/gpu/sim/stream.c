/* Simulated streams, events and kernels. One thread is the GPU. */
#include "test/gpu/sim/sim.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "plugin/base/util.h"
#include "plugin/gpu/cue_words.h"
#include "plugin/gpu/weights/args.h"

#define MAX_STREAMS 64

enum kind {
    MEMCPY,
    COPY_KERNEL,
    SHORT_KERNEL,
    TILE_KERNEL,
    SHORT_TILE_KERNEL,
    FETCHING_KERNEL,
    SORT_KERNEL,
    UPDATE_KERNEL, /* these four are in the order of enum haul_weights_op */
    APPLY_KERNEL,
    DIGEST_KERNEL,
    CLEAR_KERNEL,
    COUNTER_KERNEL,
    CUE_KERNEL,
    WRITE_VALUE,
    WRITE_WIDE_VALUE,
    SPIN_KERNEL,
    INFO_KERNEL,
    WAIT_VALUE,
    WAIT_EVENT
};

/* Done when the stream has finished that many operations. */
struct CUevent_st {
    CUstream stream;
    uint64_t ticket;
};

struct operation {
    enum kind kind;
    uint64_t to;
    uint64_t from;
    uint64_t value;
    struct CUevent_st event;
    union {
        struct hw_gpu_short_copy args;
        struct hw_gpu_short_tiles packed;
        struct hw_gpu_sort_args sort;
    };
    struct hw_gpu_counter_args counter;
    struct hw_gpu_cue_args cue;
    struct hw_gpu_pass_args pass;
    STAILQ_ENTRY(operation) link;
};

struct CUstream_st {
    bool taken;
    bool has_queue;
    uint64_t queued;
    uint64_t done;
    STAILQ_HEAD(, operation) operations;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct CUstream_st streams[MAX_STREAMS] = {{.taken = true}}; /* the first is stream NULL */
static uint64_t unfinished;
static atomic_uint widest_launch, copy_launches, tile_launches, sort_launches, stalls;
static unsigned used_queues;
static const enum kind copy_kernel = COPY_KERNEL, short_kernel = SHORT_KERNEL,
                       tile_kernel = TILE_KERNEL, short_tile_kernel = SHORT_TILE_KERNEL,
                       counter_kernel = COUNTER_KERNEL, cue_kernel = CUE_KERNEL,
                       fetching_kernel = FETCHING_KERNEL, sort_kernel = SORT_KERNEL,
                       spin_kernel = SPIN_KERNEL;

static const enum kind info_kernel = INFO_KERNEL;
static const enum kind pass_kernels[] = {UPDATE_KERNEL, APPLY_KERNEL, DIGEST_KERNEL, CLEAR_KERNEL};

static bool is_pass(enum kind kind)
{
    return kind >= UPDATE_KERNEL && kind <= CLEAR_KERNEL;
}

static void reach_description(struct hw_gpu_copy *copy)
{
    copy->entries = sim_reach((uintptr_t)copy->entries);
    copy->pages.to = sim_reach((uintptr_t)copy->pages.to);
    copy->pages.from = sim_reach((uintptr_t)copy->pages.from);
}

static void run_copy(struct hw_gpu_short_copy *args, bool is_short)
{
    struct hw_gpu_copy *copy = &args->copy;

    reach_description(copy);
    /* Backwards, since a GPU promises no order. */
    for (uint32_t i = copy->row_count; i--;) {
        struct hw_gpu_row row = is_short ? hw_gpu_short_row_at(args, i) : hw_gpu_row_at(copy, i);

        memmove(sim_reach(row.to), sim_reach(row.from), row.length);
    }
}

static void run_sort(const struct hw_gpu_sort_args *args)
{
    const uint32_t *in = sim_reach((uintptr_t)args->in);
    uint32_t *out = sim_reach((uintptr_t)args->out);
    struct hw_gpu_sort_counts *counts = sim_reach((uintptr_t)args->counts);
    uint32_t starts[HW_GPU_SORT_GROUPS] = {0};

    for (uint32_t group = 1; group < HW_GPU_SORT_GROUPS; group++)
        starts[group] = starts[group - 1] + counts->pages[group - 1];
    for (uint32_t i = args->count; i--;) {
        uint32_t group = hw_gpu_sort_group(args, in[args->count + i]);

        if (args->places) {
            uint32_t position = starts[group] + counts->placed[group]++;

            out[position] = in[i];
            out[args->count + position] = in[args->count + i];
        } else {
            counts->pages[group]++;
        }
    }
}

/* Its `to` and `from` are the grid's width and height. A GPU faults on an unaligned vector. */
static void run_tiles(struct operation *op)
{
    bool is_short = op->kind == SHORT_TILE_KERNEL;
    const struct hw_gpu_tiles *tiles = is_short ? &op->packed.tiles : &op->args.copy.tiles;

    if (!is_short)
        reach_description(&op->args.copy);
    for (uint32_t layer = (uint32_t)op->from; layer--;) {
        for (uint32_t i = (uint32_t)hw_min(op->to * HW_GPU_TILE, tiles->layer_vectors); i--;) {
            struct hw_gpu_row row = is_short ? hw_gpu_short_vector_at(&op->packed, layer, i)
                                             : hw_gpu_vector_at(&op->args.copy, layer, i);

            if ((row.to | row.from) % HW_GPU_VECTOR)
                abort();
            memcpy(sim_reach(row.to), sim_reach(row.from), HW_GPU_VECTOR);
        }
    }
}

/* The uploads come last, since the tiles must not depend on them. */
static void run_fetching(struct operation *op)
{
    op->to -= HW_GPU_FETCHERS;
    run_tiles(op);
    for (const struct hw_gpu_entry *upload = op->args.copy.few; upload < op->args.copy.few + 2;
         upload++) {
        if ((upload->to | upload->from | upload->length) % HW_GPU_VECTOR)
            abort();
        memcpy(sim_reach(upload->to), sim_reach(upload->from), upload->length);
    }
}

static void run_counter(const struct hw_gpu_counter_args *args)
{
    _Atomic uint64_t *counter = sim_reach(args->counter);

    if (args->op == HW_GPU_COUNTER_ADD)
        *counter += args->operand;
    else if (args->op == HW_GPU_COUNTER_SET)
        *counter = args->operand;
    else
        *(uint64_t *)sim_reach(args->operand) = *counter;
}

/* False while it waits. Its `to` is when that began, and `from` the word that it saw then. */
static bool try_cue(struct operation *op)
{
    uint32_t round = *(uint32_t *)sim_reach(op->cue.round);
    struct hw_cue_slot *slot =
        (struct hw_cue_slot *)sim_reach(op->cue.slots) + round % HW_CUE_ROUNDS;
    uint64_t word = __atomic_load_n(&slot->arrived, __ATOMIC_ACQUIRE);
    int status = hw_cue_wait_status(word, round, op->cue.layers);

    if (!op->cue.status) {
        __atomic_store_n(&slot->released, hw_cue_word(round, HAUL_OK, op->cue.layers),
                         __ATOMIC_RELEASE);
        return true;
    }
    if (!op->to || word != op->from)
        op->to = (uint64_t)hw_now();
    op->from = word;
    if (status == HAUL_PENDING &&
        (slot->gave_up == round || (uint64_t)hw_now() - op->to > op->cue.timeout_ns)) {
        __atomic_store_n(&slot->gave_up, round, __ATOMIC_RELAXED);
        status = HAUL_ETIMEDOUT;
    }
    if (status != HAUL_PENDING)
        *(int32_t *)sim_reach(op->cue.status) = status;
    return status != HAUL_PENDING;
}

/* A spin kernel's `to` is when it ends, once it has begun, and `from` is its thread blocks. */
static bool is_spinning(uint64_t least_blocks)
{
    for (int i = 0; i < MAX_STREAMS; i++) {
        const struct operation *op = STAILQ_FIRST(&streams[i].operations);

        if (op && op->kind == SPIN_KERNEL && op->from >= least_blocks && (int64_t)op->to > hw_now())
            return true;
    }
    return false;
}

static bool is_ready(struct operation *op)
{
    if (op->kind == SPIN_KERNEL) {
        op->to = op->to ? op->to : (uint64_t)hw_now() + op->value;
        return hw_now() >= (int64_t)op->to;
    }
    if (op->kind >= COPY_KERNEL && op->kind <= COUNTER_KERNEL)
        return !is_spinning(2);
    if (op->kind == CUE_KERNEL)
        return !is_spinning(2) && try_cue(op);
    if (op->kind == INFO_KERNEL)
        return sim_info_step(hw_pointer(op->to));
    if (op->kind == WAIT_VALUE)
        return (int32_t)(*(_Atomic uint32_t *)sim_reach(op->to) - (uint32_t)op->value) >= 0;
    return op->kind != WAIT_EVENT || op->event.stream->done >= op->event.ticket;
}

/* A wait for an event reaches the hardware only with the work behind it. */
static bool needs_queue(CUstream stream)
{
    const struct operation *op;

    STAILQ_FOREACH(op, &stream->operations, link)
        if (op->kind != WAIT_EVENT)
            return true;
    return false;
}

static void update_queue(CUstream stream)
{
    bool has =
        needs_queue(stream) && (stream->has_queue || used_queues < (sim_has_fault("mps") ? 2 : 8));

    used_queues += has - stream->has_queue;
    stream->has_queue = has;
}

static bool run_next(CUstream stream)
{
    struct operation *op = STAILQ_FIRST(&stream->operations);

    if (op)
        update_queue(stream);
    if (!op || (!stream->has_queue && needs_queue(stream)) || !is_ready(op))
        return false;
    STAILQ_REMOVE_HEAD(&stream->operations, link);
    pthread_mutex_unlock(&lock);
    if (op->kind == MEMCPY)
        memmove(sim_reach(op->to), sim_reach(op->from), op->value);
    else if (op->kind == COPY_KERNEL || op->kind == SHORT_KERNEL)
        run_copy(&op->args, op->kind == SHORT_KERNEL);
    else if (op->kind == TILE_KERNEL || op->kind == SHORT_TILE_KERNEL)
        run_tiles(op);
    else if (op->kind == FETCHING_KERNEL)
        run_fetching(op);
    else if (op->kind == SORT_KERNEL)
        run_sort(&op->sort);
    else if (is_pass(op->kind))
        sim_run_pass(op->kind - UPDATE_KERNEL + 1, &op->pass, op->to);
    else if (op->kind == COUNTER_KERNEL)
        run_counter(&op->counter);
    else if (op->kind == WRITE_VALUE)
        *(_Atomic uint32_t *)sim_reach(op->to) = (uint32_t)op->value;
    else if (op->kind == WRITE_WIDE_VALUE)
        *(_Atomic uint64_t *)sim_reach(op->to) = op->value;
    free(op);
    pthread_mutex_lock(&lock);
    update_queue(stream);
    stream->done++;
    unfinished--;
    pthread_cond_broadcast(&changed);
    return true;
}

static void *run_gpu(void *unused)
{
    pthread_mutex_lock(&lock);
    for (;;) {
        bool worked = false;

        while (!unfinished)
            pthread_cond_wait(&changed, &lock);
        for (int i = 0; i < MAX_STREAMS; i++)
            worked |= run_next(&streams[i]);
        if (!worked) {
            pthread_mutex_unlock(&lock);
            usleep(100);
            pthread_mutex_lock(&lock);
        }
    }
    return NULL;
}

static void start_gpu(void)
{
    pthread_t thread;
    sigset_t all, saved;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    if (pthread_create(&thread, NULL, run_gpu, NULL) || pthread_detach(thread))
        abort();
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

static CUstream resolve(CUstream stream)
{
    return (uintptr_t)stream > (uintptr_t)CU_STREAM_PER_THREAD ? stream : streams;
}

static CUresult enqueue(CUstream stream, struct operation model)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    SIM_LOCKED();
    struct operation *op = malloc(sizeof(*op));

    if (!op)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *op = model;
    stream = resolve(stream);
    pthread_once(&once, start_gpu);
    pthread_mutex_lock(&lock);
    if (STAILQ_EMPTY(&stream->operations))
        STAILQ_INIT(&stream->operations);
    STAILQ_INSERT_TAIL(&stream->operations, op, link);
    update_queue(stream);
    stream->queued++;
    unfinished++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

bool sim_is_busy(void)
{
    pthread_mutex_lock(&lock);
    bool busy = is_spinning(1);

    /* One that is launched counts, though the GPU's thread may not have begun it. */
    for (int i = 0; i < MAX_STREAMS; i++) {
        const struct operation *op = STAILQ_FIRST(&streams[i].operations);

        busy |= op && op->kind == SPIN_KERNEL && op->value && !op->to;
    }
    pthread_mutex_unlock(&lock);
    return busy;
}

void sim_drain(void)
{
    stalls += sim_is_busy();
    pthread_mutex_lock(&lock);
    while (unfinished)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static CUresult await(const struct CUevent_st *event, bool wait)
{
    pthread_mutex_lock(&lock);
    while (wait && event->stream->done < event->ticket)
        pthread_cond_wait(&changed, &lock);

    bool done = event->stream->done >= event->ticket;

    pthread_mutex_unlock(&lock);
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    *phEvent = malloc(sizeof(**phEvent));
    if (*phEvent)
        **phEvent = (struct CUevent_st){streams, 0};
    return *phEvent ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    free(hEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    SIM_LOCKED();
    *hEvent = (struct CUevent_st){resolve(hStream), resolve(hStream)->queued};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent)
{
    SIM_LOCKED();
    return await(hEvent, false);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    SIM_IN_CONTEXT();
    for (*phStream = streams; *phStream < streams + MAX_STREAMS; ++*phStream)
        if (!(*phStream)->taken) {
            (*phStream)->taken = true;
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    return cuStreamCreate(phStream, flags);
}

CUresult cuStreamDestroy(CUstream hStream)
{
    SIM_LOCKED();
    hStream->taken = false;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    *pctx = hStream ? sim_primary() : sim_context();
    return *pctx ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    *captureStatus = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

static CUresult await_stream(CUstream stream, bool wait)
{
    struct CUevent_st event;

    cuEventRecord(&event, stream);
    return await(&event, wait);
}

CUresult cuStreamQuery(CUstream hStream)
{
    return await_stream(hStream, false);
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    return await_stream(hStream, true);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    return enqueue(hStream, (struct operation){WAIT_EVENT, .event = *hEvent});
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    return enqueue(stream, (struct operation){WAIT_VALUE, .to = addr, .value = value});
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    return enqueue(stream, (struct operation){WRITE_VALUE, .to = addr, .value = value});
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags)
{
    return enqueue(stream, (struct operation){WRITE_WIDE_VALUE, .to = addr, .value = value});
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    if (!sim_can_copy(dst, ByteCount) || !sim_can_copy(src, ByteCount))
        return CUDA_ERROR_INVALID_VALUE;
    return enqueue(hStream, (struct operation){MEMCPY, dst, src, ByteCount});
}

/*
 * It waits for its turn in the stream, but the calling thread moves the bytes. That is how the
 * harness can hide its fills and checks from ThreadSanitizer.
 */
CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
    CUdeviceptr from = (uintptr_t)srcHost;

    if (!sim_can_copy(dstDevice, ByteCount) || !sim_can_copy(from, ByteCount))
        return CUDA_ERROR_INVALID_VALUE;

    CUresult result = enqueue(NULL, (struct operation){MEMCPY, dstDevice, from, 0});

    if (!result)
        result = cuStreamSynchronize(NULL);
    if (!result)
        memmove(sim_reach(dstDevice), sim_reach(from), ByteCount);
    return result;
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    return cuMemcpyHtoD((uintptr_t)dstHost, hw_pointer(srcDevice), ByteCount);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIM_IN_CONTEXT();
    const char *version = strstr(image, ".version ");

    if (sim_has_fault("no-kernels") && !strstr(image, "spin"))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (sim_has_fault("old-driver") &&
        (!version || strtod(version + strlen(".version "), NULL) > 7.85))
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    sim_drain();
    *module = (CUmodule)image;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    *hfunc = (CUfunction)(!strcmp(name, HW_GPU_COPY_KERNEL)         ? &copy_kernel
                          : !strcmp(name, HW_GPU_SHORT_KERNEL)      ? &short_kernel
                          : !strcmp(name, HW_GPU_TILE_KERNEL)       ? &tile_kernel
                          : !strcmp(name, HW_GPU_SHORT_TILE_KERNEL) ? &short_tile_kernel
                          : !strcmp(name, HW_GPU_FETCHING_KERNEL)   ? &fetching_kernel
                          : !strcmp(name, HW_GPU_SORT_KERNEL)       ? &sort_kernel
                          : !strcmp(name, HW_GPU_COUNTER_KERNEL)    ? &counter_kernel
                          : !strcmp(name, HW_GPU_CUE_KERNEL)        ? &cue_kernel
                          : !strcmp(name, HW_GPU_UPDATE_KERNEL)     ? &pass_kernels[0]
                          : !strcmp(name, HW_GPU_APPLY_KERNEL)      ? &pass_kernels[1]
                          : !strcmp(name, HW_GPU_DIGEST_KERNEL)     ? &pass_kernels[2]
                          : !strcmp(name, HW_GPU_CLEAR_KERNEL)      ? &pass_kernels[3]
                          : !strcmp(name, "spin")                   ? &spin_kernel
                          : sim_info_has(name)                      ? &info_kernel
                                                                    : NULL);
    return *hfunc ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    struct operation op = {*(const enum kind *)f};

    if (!sim_context() || !gridDimX || !gridDimY || gridDimY > UINT16_MAX ||
        blockDimX > HW_GPU_MAX_THREADS)
        return CUDA_ERROR_INVALID_VALUE;
    if (op.kind == SPIN_KERNEL) {
        op.from = gridDimX;
        memcpy(&op.value, *kernelParams, sizeof(op.value));
    } else if (op.kind == INFO_KERNEL) {
        op.to = (uintptr_t)sim_info_launch(*kernelParams);
    } else if (op.kind == CUE_KERNEL) {
        memcpy(&op.cue, *kernelParams, sizeof(op.cue));
    } else if (op.kind == SORT_KERNEL) {
        memcpy(&op.sort, *kernelParams, sizeof(op.sort));
        widest_launch = (unsigned)hw_max(widest_launch, gridDimX);
        sort_launches++;
    } else if (is_pass(op.kind)) {
        op.to = gridDimX;
        memcpy(&op.pass, *kernelParams, sizeof(op.pass));
    } else if (op.kind != COUNTER_KERNEL) {
        memcpy(&op.args, *kernelParams,
               op.kind == SHORT_TILE_KERNEL ? sizeof(op.packed)
               : op.kind == SHORT_KERNEL    ? sizeof(op.args)
                                            : sizeof(op.args.copy));
        op.to = gridDimX;
        op.from = gridDimY;
        widest_launch = (unsigned)hw_max(widest_launch, op.to * op.from);
        tile_launches += op.kind == TILE_KERNEL || op.kind == SHORT_TILE_KERNEL;
        copy_launches++;
    } else {
        memcpy(&op.counter, *kernelParams, sizeof(op.counter));
    }
    return enqueue(hStream, op);
}

unsigned sim_sort_launches(void)
{
    return atomic_exchange(&sort_launches, 0);
}

unsigned sim_widest_launch(void)
{
    return atomic_exchange(&widest_launch, 0);
}

unsigned sim_copy_launches(void)
{
    return atomic_exchange(&copy_launches, 0);
}

unsigned sim_tile_launches(void)
{
    return atomic_exchange(&tile_launches, 0);
}

unsigned sim_stalls(void)
{
    return atomic_exchange(&stalls, 0);
}
