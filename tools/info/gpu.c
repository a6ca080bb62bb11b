/* Launches the kernels of kernel.cu, which the driver compiles from PTX. */
#include "tools/info/gpu.h"

#include "config.h"
#include "tools/common/tool.h"

#if HAVE_CUDA
#include <sched.h>

#include "tools/common/driver.h"
#include "tools/info/budget.h"
#include "tools/info/content.h"

/* About 0.1 s on an H100, and a second on the smallest GPUs. */
#define BUSY_BLOCKS (1u << 19)
#define BUSY_BLOCK_NS 200000
#define COPIES 16
#define COPY_SECONDS 0.03

extern const unsigned char info_kernel_ptx[];

static CUfunction watch_kernel, busy_kernel;
static CUstream stream;
static struct kernel_board *board;
/*
 * The library lets go of memory with calls that wait for every kernel, and so would deadlock with
 * one that waits for a transfer. It makes none while a cue has an open round, so each kernel runs
 * under a round that awaits a counter which never moves.
 */
static haul_cue_t cue;
static uint64_t still_counter;

static void open_cue(haul_agent_t agent, int32_t *status)
{
    const struct haul_region_params counter = {sizeof(counter), 0, &still_counter,
                                               sizeof(still_counter)};
    const struct haul_cue_params params = {sizeof(params), 0, status,
                                           (int64_t)(HUNG_SHARE * test_seconds * 1e6)};
    haul_region_t region;

    must(haul->region_register(agent, &counter, &region), "register memory");
    must(haul->cue_open(agent, &params, &cue), "open a cue");
}

void gpu_open(haul_agent_t agent, int gpu)
{
    CUmodule module;

    cuda_use(gpu);
    CALL(cuModuleLoadData, &module, info_kernel_ptx);
    CALL(cuModuleGetFunction, &watch_kernel, module, WATCH_KERNEL);
    CALL(cuModuleGetFunction, &busy_kernel, module, BUSY_KERNEL);
    CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CALL(cuMemHostAlloc, (void **)&board, sizeof(*board) + sizeof(int32_t),
         CU_MEMHOSTALLOC_PORTABLE);
    open_cue(agent, (int32_t *)(board + 1));
}

/* Returns once the first `awaited` blocks run. */
static void launch(CUfunction kernel, unsigned blocks, unsigned awaited, struct kernel_args args)
{
    void *parameters[] = {&args};

    /* A check that was cut short may have left its kernel running. */
    gpu_finish();
    *board = (struct kernel_board){0};
    args.board = (uintptr_t)board;
    must(haul->cue_expect(cue, stream, 0, &still_counter, 0), "begin a cue's round");
    CALL(cuLaunchKernel, kernel, blocks, 1, 1, KERNEL_THREADS, 1, 1, 0, stream, parameters, NULL);
    for (unsigned i = 0; i < awaited; i++) {
        while (!__atomic_load_n(&board->started[i], __ATOMIC_ACQUIRE)) {
            CUresult result = DRIVER(cuStreamQuery)(stream);

            cuda_check(result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result, "a kernel");
            sched_yield();
        }
    }
}

void gpu_watch(const struct pool *pool, uint64_t bytes, uint64_t seed, const void *counter,
               uint64_t value, double seconds)
{
    launch(watch_kernel, WATCH_BLOCKS, WATCH_BLOCKS,
           (struct kernel_args){.data = (uintptr_t)pool->base,
                                .words = bytes / sizeof(uint64_t),
                                .nanoseconds = (uint64_t)(seconds * 1e9),
                                .seed = seed,
                                .trigger = (uintptr_t)(counter ? counter : &board->go),
                                .value = counter ? value : 1});
}

void gpu_keep_busy(void *scratch, uint64_t bytes)
{
    launch(busy_kernel, BUSY_BLOCKS, 1,
           (struct kernel_args){.data = (uintptr_t)scratch,
                                .words = bytes / sizeof(uint64_t),
                                .nanoseconds = BUSY_BLOCK_NS,
                                .seed = content_seed()});
}

struct kernel_board gpu_finish(void)
{
    __atomic_store_n(&board->go, 1, __ATOMIC_RELEASE);
    CALL(cuStreamSynchronize, stream);
    must(haul->cue_cancel(cue), "end a cue's round");
    return *board;
}

double gpu_copy_gbps(const struct pool *from)
{
    __typeof__(cuMemcpyAsync) *copy = DRIVER(cuMemcpyAsync);
    struct pool to = pool_open(from->memory, from->gpu, from->size);
    double start = now(), best = 0;

    do {
        double before = now();

        for (int i = 0; i < COPIES; i++)
            cuda_check(copy((uintptr_t)to.base, (uintptr_t)from->base, from->size, stream),
                       "cuMemcpyAsync");
        CALL(cuStreamSynchronize, stream);

        double gbps = (double)(COPIES * from->size) / (now() - before) * 1e-9;

        best = gbps > best ? gbps : best;
    } while (now() - start < COPY_SECONDS);
    pool_close(&to);
    return best;
}

#else

static _Noreturn void absent(void)
{
    die("this build of haulway-info has no CUDA: configure with --with-cuda");
}

void gpu_open(haul_agent_t agent, int gpu)
{
    absent();
}

void gpu_watch(const struct pool *pool, uint64_t bytes, uint64_t seed, const void *counter,
               uint64_t value, double seconds)
{
    absent();
}

void gpu_keep_busy(void *scratch, uint64_t bytes)
{
    absent();
}

struct kernel_board gpu_finish(void)
{
    absent();
}

double gpu_copy_gbps(const struct pool *from)
{
    absent();
}

#endif
