/* Simulated streams and events. One thread is the GPU. */
#include "test/gpu/sim/stream.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/base/util.h"

#define MAX_STREAMS 64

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
static atomic_uint stalls;
static unsigned used_queues;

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
        return !is_spinning(2) && sim_try_cue(op);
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
    else if (op->kind == WRITE_VALUE)
        *(_Atomic uint32_t *)sim_reach(op->to) = (uint32_t)op->value;
    else if (op->kind == WRITE_WIDE_VALUE)
        *(_Atomic uint64_t *)sim_reach(op->to) = op->value;
    else
        sim_run_kernel(op);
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

CUresult sim_enqueue(CUstream stream, struct operation model)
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
    return sim_enqueue(hStream, (struct operation){WAIT_EVENT, .event = *hEvent});
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    return sim_enqueue(stream, (struct operation){WAIT_VALUE, .to = addr, .value = value});
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    return sim_enqueue(stream, (struct operation){WRITE_VALUE, .to = addr, .value = value});
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags)
{
    return sim_enqueue(stream, (struct operation){WRITE_WIDE_VALUE, .to = addr, .value = value});
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    if (!sim_can_copy(dst, ByteCount) || !sim_can_copy(src, ByteCount))
        return CUDA_ERROR_INVALID_VALUE;
    return sim_enqueue(hStream, (struct operation){MEMCPY, dst, src, ByteCount});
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

    CUresult result = sim_enqueue(NULL, (struct operation){MEMCPY, dstDevice, from, 0});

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

unsigned sim_stalls(void)
{
    return atomic_exchange(&stalls, 0);
}
