/* The kernels of the tests and of the benchmark. Each ends by itself. */
#include "test/team/kernels.h"

#define KERNEL(name) extern "C" __global__ void name(const __grid_constant__ job j)

static __device__ bool note(const job &j, int status)
{
    if (status)
        j.outcome->status = status;
    return !status;
}

static __device__ int64_t now()
{
    return (int64_t)haul_detail::now();
}

/*
 * Each group makes `count` puts of up to `length` bytes, and adds 1 for each. With `side`, the puts
 * go through the queue while the signals need not.
 */
template <haul_scope scope> static __device__ void puts(const job &j, uint64_t group)
{
    for (uint64_t n = group * j.count; n < (group + 1) * j.count; n++) {
        haul_place to = {0, PUT_TO(n, j.length)}, from = {0, PUT_FROM(n, j.length)};
        uint64_t length = PUT_LENGTH(n, j.length);

        if (n % 2 && !j.side) {
            note(j,
                 haul_put_signal<scope>(j.team, 0, to, from, length, {0, j.counter}, 1, j.flags));
        } else {
            note(j,
                 haul_put<scope>(j.team, 0, to, from, length, j.side ? HAUL_PUT_QUEUE : j.flags));
            note(j, haul_signal<scope>(j.team, 0, {0, j.counter}, 1, j.flags));
        }
    }
    if (!j.flags)
        note(j, haul_flush<scope>(j.team, 0));
}

KERNEL(thread_puts)
{
    puts<HAUL_THREAD>(j, blockIdx.x * blockDim.x + threadIdx.x);
}

KERNEL(warp_puts)
{
    puts<HAUL_WARP>(j, (blockIdx.x * blockDim.x + threadIdx.x) / 32);
}

KERNEL(block_puts)
{
    puts<HAUL_BLOCK>(j, blockIdx.x);
}

/* The last thread reports what each call returns. The spans have `length` bytes. */
KERNEL(bad_calls)
{
    const uint64_t *counter = (const uint64_t *)(j.ours + j.counter);
    const int statuses[] = {
        haul_put<HAUL_BLOCK>(j.team, 1, {}, {}, 1),
        haul_put<HAUL_BLOCK>(j.team, 0, {1, 0}, {}, 1),
        haul_put<HAUL_BLOCK>(j.team, 0, {}, {1, 0}, 1),
        haul_put<HAUL_BLOCK>(j.team, 0, {}, {}, 1, 0x80),
        haul_signal<HAUL_WARP>(j.team, 0, {0, 4}, 1),
        haul_put<HAUL_BLOCK>(j.team, 0, {0, j.length - 1}, {}, 2),
        haul_put<HAUL_WARP>(j.team, 0, {}, {0, 1}, j.length, HAUL_PUT_QUEUE),
        haul_put<HAUL_THREAD>(j.team, 0, {0, 16}, {0, 16}, ~UINT64_C(0) - 8),
        haul_put_signal<HAUL_BLOCK>(j.team, 0, {}, {}, 8, {0, j.length}, 1),
        haul_put<HAUL_BLOCK>(j.other, 0, {}, {}, 1),
        haul_wait<HAUL_BLOCK>(j.team, 0, counter, ~UINT64_C(0), 100),
        haul_wait<HAUL_WARP>(j.team, HAUL_NO_PEER, counter, ~UINT64_C(0)),
        haul_put<HAUL_BLOCK>(j.team, 0, {0, j.length}, {}, 0),
        haul_peer_status(j.team, 0),
    };

    for (size_t i = 0; threadIdx.x == blockDim.x - 1 && i < sizeof(statuses) / sizeof(int); i++)
        j.outcome->samples[i] = statuses[i];
}

/* Each block keeps putting its own `length` bytes, for `count` nanoseconds at most. */
KERNEL(put_until_failure)
{
    const haul_place place = {0, blockIdx.x * j.length};
    const int64_t end = now() + (int64_t)j.count;

    while (note(j, haul_put<HAUL_BLOCK>(j.team, 0, place, place, j.length, j.flags)) &&
           !__syncthreads_or(now() > end))
        j.outcome->begun = 1;
}

/* Waits for the counter to reach `count`, and then copies `length` bytes of the span to `theirs`.
 */
KERNEL(await)
{
    j.outcome->begun = 1;
    if (note(j, haul_wait<HAUL_BLOCK>(j.team, 0, (uint64_t *)(j.ours + j.counter), j.count)))
        for (uint64_t i = threadIdx.x; i < j.length; i += blockDim.x)
            ((uint8_t *)j.theirs)[i] = ((uint8_t *)j.ours)[i];
    j.outcome->samples[0] = haul_peer_status(j.team, 0);
}

/*
 * Sends a ball of `length` bytes back and forth `count` times; block 1, or side 1, returns it. Side
 * 0 serves ball n % 2 of its span and gets it back as ball 2, which it compares off the clock.
 */
KERNEL(rally)
{
    const bool serves = blockIdx.x + j.side == 0;
    const haul_device_team &team = blockIdx.x ? j.other : j.team;
    const uint64_t base = blockIdx.x ? j.theirs : j.ours;
    const uint64_t *counter = (uint64_t *)(base + j.counter);
    const haul_place landing = {0, 2 * j.length};

    for (uint64_t n = 1; n <= j.count; n++) {
        const haul_place ball = serves ? haul_place{0, n % 2 * j.length} : landing;
        const int64_t start = now();

        if ((!serves && !note(j, haul_wait<HAUL_BLOCK>(team, 0, counter, n))) ||
            !note(j, haul_put_signal<HAUL_BLOCK>(team, 0, landing, ball, j.length, {0, j.counter},
                                                 n, j.flags)) ||
            (serves && !note(j, haul_wait<HAUL_BLOCK>(team, 0, counter, n))))
            return;
        if (!serves)
            continue;

        const int64_t took = now() - start;

        for (uint64_t i = 8 * threadIdx.x; i < j.length; i += 8 * blockDim.x)
            if (*(uint64_t *)(base + landing.offset + i) != *(uint64_t *)(base + ball.offset + i))
                j.outcome->wrong = n;
        if (!threadIdx.x)
            j.outcome->samples[n % MAX_SAMPLES] = took;
        __threadfence_system();
        __syncthreads();
    }
}

/* Each block times `count` queued puts, each with its flush. */
template <haul_scope scope> static __device__ void put_and_flush(const job &j)
{
    for (uint64_t n = blockIdx.x * j.count; n < (blockIdx.x + 1) * j.count; n++) {
        const haul_place place = {0, n * j.length};
        const int64_t start = now();

        if (!note(j, haul_put<scope>(j.team, 0, place, place, j.length, HAUL_PUT_QUEUE)) ||
            !note(j, haul_flush<scope>(j.team, 0)))
            return;
        if (!threadIdx.x) {
            j.outcome->samples[n % MAX_SAMPLES] = now() - start;
            __threadfence_system();
        }
        __syncthreads();
    }
}

/* The block's size chooses the scope. */
KERNEL(put_and_flush)
{
    if (blockDim.x == 1)
        put_and_flush<HAUL_THREAD>(j);
    else if (blockDim.x == 32)
        put_and_flush<HAUL_WARP>(j);
    else
        put_and_flush<HAUL_BLOCK>(j);
}

/* Queues `count` puts, a power of two, in an order in which no two are neighbours. */
KERNEL(flood)
{
    for (uint64_t n = blockIdx.x * blockDim.x + threadIdx.x; n < j.count;
         n += gridDim.x * blockDim.x) {
        const haul_place place = {0, n * 3 % j.count * j.length};

        if (!note(j, haul_put<HAUL_THREAD>(j.team, 0, place, place, j.length, HAUL_PUT_QUEUE)))
            return;
    }
}

/* Stands in for a layer: takes `count` nanoseconds, and then stores `side` as its last act. */
KERNEL(compute)
{
    for (const int64_t end = now() + (int64_t)j.count; now() < end;)
        continue;
    *(volatile uint32_t *)&j.outcome->begun = j.side;
}

/* Copies `length` bytes from `ours` to `theirs`, unless the status at `counter` is a failure. */
KERNEL(copy_layer)
{
    if (j.counter && *(int32_t *)j.counter)
        return;
    for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < j.length / 16;
         i += gridDim.x * blockDim.x)
        ((uint4 *)j.theirs)[i] = ((uint4 *)j.ours)[i];
}
