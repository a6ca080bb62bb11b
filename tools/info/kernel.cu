/* The test's kernels: one that reads a transfer's bytes as they arrive, and one that is a load. */
#include "tools/info/kernel.h"

static __device__ uint64_t nanoseconds(void)
{
    uint64_t time;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

static __device__ uint64_t acquire(uint64_t address)
{
    uint64_t value;

    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

extern "C" __global__ void info_watch(const struct kernel_args args)
{
    volatile kernel_board *board = (volatile kernel_board *)args.board;
    const uint64_t *data = (const uint64_t *)args.data;
    bool late = false;

    if (threadIdx.x == 0) {
        uint64_t start = nanoseconds();

        board->started[blockIdx.x] = 1;
        __threadfence_system();
        while (!late && acquire(args.trigger) < args.value)
            late = nanoseconds() - start > args.nanoseconds;
        if (late)
            board->gave_up = 1;
    }
    if (__syncthreads_or(late))
        return;
    for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < args.words;
         i += gridDim.x * blockDim.x)
        if (data[i] != pattern_word(args.seed, i))
            board->wrong = i + 1;
}

/* Its many short blocks fill every SM, and let others in between, as a model's kernels do. */
extern "C" __global__ void info_busy(const struct kernel_args args)
{
    volatile kernel_board *board = (volatile kernel_board *)args.board;
    volatile uint64_t *data = (volatile uint64_t *)args.data;
    uint64_t start = nanoseconds();

    if (blockIdx.x == 0 && threadIdx.x == 0) {
        board->started[0] = 1;
        __threadfence_system();
    }
    /* The first block to see the host's word passes it on in GPU memory, which is nearer. */
    if (threadIdx.x == 0 && blockIdx.x % 64 == 0 && data[0] != args.seed && board->go)
        data[0] = args.seed;
    for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x;
         data[0] != args.seed && nanoseconds() - start < args.nanoseconds; i += 17 * KERNEL_THREADS)
        data[1 + i % (args.words - 1)] += i;
}
