/* The kernels that copy, sort, count and serve cues. None touches a byte outside its blocks. */
#include "plugin/gpu/kernel.h"

#include "plugin/gpu/cue_words.h"
#include "plugin/gpu/weights/kernels.cuh"

#define VECTOR HW_GPU_VECTOR
#define WARP 32
#define WIDE_GROUP 16 /* the most threads that share a row */
#define WHOLE_WARP 0xffffffffu
#define DEPTH (HW_GPU_THREAD_BYTES / VECTOR)

/* A thread's place among those that share a row. */
struct group {
    uint32_t lane;
    uint32_t size;
};

static __device__ __forceinline__ void copy_bytes(group g, uint64_t to, uint64_t from,
                                                  uint32_t length)
{
#pragma unroll 1
    for (uint32_t i = g.lane; i < length; i += g.size)
        __stcs((unsigned char *)to + i, __ldcs((const unsigned char *)from + i));
}

/*
 * All loads go out before the first store, and `meanwhile` runs between the two. Streaming accesses
 * spare the model's cache lines.
 */
template <typename Meanwhile>
static __device__ __forceinline__ void copy_aligned(group g, uint64_t to, uint64_t from,
                                                    uint32_t count, Meanwhile meanwhile)
{
    uint4 data[DEPTH] = {};

#pragma unroll
    for (uint32_t k = 0; k < DEPTH; k++)
        if (g.lane + k * g.size < count)
            data[k] = __ldcs((const uint4 *)from + g.lane + k * g.size);
    meanwhile();
#pragma unroll
    for (uint32_t k = 0; k < DEPTH; k++)
        if (g.lane + k * g.size < count)
            __stcs((uint4 *)to + g.lane + k * g.size, data[k]);
}

/* The 16 bytes that start `skew` bytes into `a` and go on in `b`. */
static __device__ __forceinline__ uint4 splice(uint4 a, uint4 b, uint32_t skew)
{
    uint32_t bits = skew % 4 * 8;

    if (skew & 8) {
        a = make_uint4(a.z, a.w, b.x, b.y);
        b = make_uint4(b.z, b.w, 0, 0);
    }
    if (skew & 4) {
        a = make_uint4(a.y, a.z, a.w, b.x);
        b.x = b.y;
    }
    return make_uint4(__funnelshift_r(a.x, a.y, bits), __funnelshift_r(a.y, a.z, bits),
                      __funnelshift_r(a.z, a.w, bits), __funnelshift_r(a.w, b.x, bits));
}

/* Only `to` is aligned: each store is put together from two aligned loads. */
static __device__ __forceinline__ void copy_skewed(group g, uint64_t to, uint64_t from,
                                                   uint32_t count)
{
    uint32_t skew = from % VECTOR;
    const uint4 *source = (const uint4 *)(from - skew);

#pragma unroll 1
    for (uint32_t i = g.lane; i < count; i += 2 * g.size) {
        uint32_t j = i + g.size < count ? i + g.size : i;
        uint4 first = splice(__ldca(source + i), __ldca(source + i + 1), skew);
        uint4 second = splice(__ldca(source + j), __ldca(source + j + 1), skew);

        __stcs((uint4 *)to + i, first);
        if (j != i)
            __stcs((uint4 *)to + j, second);
    }
}

static __device__ __forceinline__ void copy_row(group g, hw_gpu_row row)
{
    uint32_t head = (uint32_t)-row.to % VECTOR;
    uint32_t skew = (row.from + head) % VECTOR;
    /* A skewed copy's loads reach past its stores, so it keeps away from both ends. */
    uint32_t margin = skew ? VECTOR - skew : 0;

    if (head < skew)
        head += VECTOR;
    head = min(head, row.length);

    uint32_t count = row.length - head > margin ? (row.length - head - margin) / VECTOR : 0;
    uint32_t done = head + count * VECTOR;

    if (skew)
        copy_skewed(g, row.to + head, row.from + head, count);
    else
        copy_aligned(g, row.to + head, row.from + head, count, [] {});
    copy_bytes(g, row.to, row.from, head);
    copy_bytes(g, row.to + done, row.from + done, row.length - done);
}

/* Of the 16 rows that a warp's pairs of threads hold as `mine`, the one with that number. */
static __device__ __forceinline__ hw_gpu_row row_of_pair(hw_gpu_row mine, uint32_t pair)
{
    return {__shfl_sync(WHOLE_WARP, mine.to, 2 * pair),
            __shfl_sync(WHOLE_WARP, mine.from, 2 * pair),
            __shfl_sync(WHOLE_WARP, mine.length, 2 * pair)};
}

/*
 * A pair that copied its own row would touch 32 bytes at a time. So the warp's pairs pool their
 * rows, and each half of the warp copies one whole row with each access.
 */
static __device__ __forceinline__ void copy_rows_of_pairs(hw_gpu_row mine)
{
    uint32_t lane = threadIdx.x % WARP;
    uint32_t half = lane / (WARP / 2);
    uint32_t offset = lane % (WARP / 2) * VECTOR;
    uint4 data[DEPTH] = {};

    if (__any_sync(WHOLE_WARP, (mine.to | mine.from | mine.length) % VECTOR)) {
#pragma unroll 1
        for (uint32_t first = 0; first < WARP / 2; first += WARP / 4)
            copy_row({lane % 4, 4}, row_of_pair(mine, first + lane / 4));
        return;
    }
#pragma unroll
    for (uint32_t k = 0; k < DEPTH; k++) {
        hw_gpu_row row = row_of_pair(mine, 2 * k + half);

        if (offset < row.length)
            data[k] = __ldcs((const uint4 *)(row.from + offset));
    }
#pragma unroll
    for (uint32_t k = 0; k < DEPTH; k++) {
        hw_gpu_row row = row_of_pair(mine, 2 * k + half);

        if (offset < row.length)
            __stcs((uint4 *)(row.to + offset), data[k]);
    }
}

/*
 * For a grid that a budget keeps small, whose speed is a matter of latency: each group looks its
 * next row up while the loads of this one are under way. The thread blocks take turns warp by warp.
 */
template <typename RowAt>
static __device__ __forceinline__ void copy_many_rows(const hw_gpu_copy &copy, RowAt row_at)
{
    const group g = {threadIdx.x % WIDE_GROUP, WIDE_GROUP};
    uint32_t warp = threadIdx.x / WARP * gridDim.x + blockIdx.x;
    uint32_t row = (warp * WARP + threadIdx.x % WARP) / WIDE_GROUP;
    hw_gpu_row next = row_at(row);

    while (row < copy.row_count) {
        hw_gpu_row mine = next;

        if ((mine.to | mine.from | mine.length) % VECTOR) {
            copy_row(g, mine);
            mine.length = 0;
        }
        copy_aligned(g, mine.to, mine.from, mine.length / VECTOR, [&] {
            row += gridDim.x * (blockDim.x / WIDE_GROUP);
            next = row < copy.row_count ? row_at(row) : hw_gpu_row{};
        });
    }
}

template <typename RowAt>
static __device__ __forceinline__ void copy_rows(const hw_gpu_copy &copy, RowAt row_at)
{
    uint32_t size = 1u << copy.group_shift;
    uint32_t groups = blockDim.x >> copy.group_shift;
    uint32_t row = blockIdx.x * groups + (threadIdx.x >> copy.group_shift);

    if (size == 2) {
        /* A warp goes on for as long as its first pair has a row. */
        for (; row - threadIdx.x % WARP / 2 < copy.row_count; row += gridDim.x * groups)
            copy_rows_of_pairs(row < copy.row_count ? row_at(row) : hw_gpu_row{});
        return;
    }
    if (size == WIDE_GROUP && copy.row_count > gridDim.x * groups)
        return copy_many_rows(copy, row_at);
    for (; row < copy.row_count; row += gridDim.x * groups)
        copy_row({threadIdx.x & (size - 1), size}, row_at(row));
}

extern "C" __global__ void __launch_bounds__(HW_GPU_MAX_THREADS, 1)
    haulway_copy(const __grid_constant__ hw_gpu_copy copy)
{
    copy_rows(copy, [&](uint32_t row) { return hw_gpu_row_at(&copy, row); });
}

extern "C" __global__ void __launch_bounds__(HW_GPU_MAX_THREADS, 1)
    haulway_copy_short(const __grid_constant__ hw_gpu_short_copy args)
{
    copy_rows(args.copy, [&](uint32_t row) { return hw_gpu_short_row_at(&args, row); });
}

/*
 * The grid has a row of tiles for each layer. Threads past its end load its last vector again.
 * Only the stores are streaming: on an H200, streaming loads make a long copy a tenth slower.
 */
template <typename VectorAt>
static __device__ __forceinline__ void copy_tile(uint32_t tile, uint32_t count, VectorAt vector_at)
{
    uint32_t first = tile * HW_GPU_TILE + threadIdx.x;
    hw_gpu_row vectors[HW_GPU_TILE_DEPTH];
    uint4 data[HW_GPU_TILE_DEPTH];

#pragma unroll
    for (uint32_t k = 0; k < HW_GPU_TILE_DEPTH; k++)
        vectors[k] = vector_at(min(first + k * HW_GPU_TILE_THREADS, count - 1));
#pragma unroll
    for (uint32_t k = 0; k < HW_GPU_TILE_DEPTH; k++)
        data[k] = *(const uint4 *)vectors[k].from;
#pragma unroll
    for (uint32_t k = 0; k < HW_GPU_TILE_DEPTH; k++)
        if (first + k * HW_GPU_TILE_THREADS < count)
            __stcs((uint4 *)vectors[k].to, data[k]);
}

extern "C" __global__ void __launch_bounds__(HW_GPU_TILE_THREADS)
    haulway_copy_tiles(const __grid_constant__ hw_gpu_copy copy)
{
    copy_tile(blockIdx.x, copy.tiles.layer_vectors,
              [&](uint32_t vector) { return hw_gpu_vector_at(&copy, blockIdx.y, vector); });
}

/* Each row of the grid begins with the fetchers. Those of the first share the two uploads. */
extern "C" __global__ void __launch_bounds__(HW_GPU_TILE_THREADS)
    haulway_copy_tiles_fetching(const __grid_constant__ hw_gpu_copy copy)
{
    if (blockIdx.x >= HW_GPU_FETCHERS) {
        copy_tile(blockIdx.x - HW_GPU_FETCHERS, copy.tiles.layer_vectors,
                  [&](uint32_t vector) { return hw_gpu_vector_at(&copy, blockIdx.y, vector); });
        return;
    }

    const hw_gpu_entry &upload = copy.few[blockIdx.x % 2];
    uint32_t count = blockIdx.y ? 0 : upload.length / VECTOR;

#pragma unroll 1
    for (uint32_t tile = blockIdx.x / 2; tile * HW_GPU_TILE < count; tile += HW_GPU_FETCHERS / 2)
        copy_tile(tile, count, [&](uint32_t vector) {
            return hw_gpu_row{upload.to + vector * VECTOR, upload.from + vector * VECTOR};
        });
}

extern "C" __global__ void __launch_bounds__(HW_GPU_TILE_THREADS)
    haulway_copy_tiles_short(const __grid_constant__ hw_gpu_short_tiles args)
{
    copy_tile(blockIdx.x, args.tiles.layer_vectors,
              [&](uint32_t vector) { return hw_gpu_short_vector_at(&args, blockIdx.y, vector); });
}

/*
 * Reserves room for the thread block's pages in each group, and replaces their count in `ours` by
 * the position of the first. A group may lie anywhere, so a thread's groups follow each other.
 */
static __device__ __forceinline__ void reserve(hw_gpu_sort_counts *counts, uint32_t *ours)
{
    constexpr uint32_t EACH = HW_GPU_SORT_GROUPS / HW_GPU_SORT_THREADS;
    __shared__ uint32_t sums[HW_GPU_SORT_THREADS];
    uint32_t offsets[EACH];
    uint32_t sum = 0;
    uint32_t start = 0;

#pragma unroll
    for (uint32_t k = 0; k < EACH; k++) {
        uint32_t group = threadIdx.x + k * HW_GPU_SORT_THREADS;

        offsets[k] = sum + (ours[group] ? atomicAdd(&counts->placed[group], ours[group]) : 0);
        sum += counts->pages[group];
    }
    sums[threadIdx.x] = sum;
    __syncthreads();
    for (uint32_t thread = 0; thread < threadIdx.x; thread++)
        start += sums[thread];
#pragma unroll
    for (uint32_t k = 0; k < EACH; k++)
        ours[threadIdx.x + k * HW_GPU_SORT_THREADS] = start + offsets[k];
    __syncthreads();
}

/* Each thread block takes one stretch of the pages, and counts them in shared memory. */
extern "C" __global__ void __launch_bounds__(HW_GPU_SORT_THREADS)
    haulway_sort(const hw_gpu_sort_args args)
{
    __shared__ uint32_t ours[HW_GPU_SORT_GROUPS];
    const uint32_t *__restrict__ local = args.in;
    const uint32_t *__restrict__ remote = args.in + args.count;
    uint32_t share = (args.count - 1) / gridDim.x + 1;
    uint32_t first = blockIdx.x * share + threadIdx.x;
    uint32_t end = min((blockIdx.x + 1) * share, args.count);

    for (uint32_t group = threadIdx.x; group < HW_GPU_SORT_GROUPS; group += HW_GPU_SORT_THREADS)
        ours[group] = 0;
    __syncthreads();
#pragma unroll 8
    for (uint32_t i = first; i < end; i += HW_GPU_SORT_THREADS)
        atomicAdd(&ours[hw_gpu_sort_group(&args, __ldg(remote + i))], 1);
    __syncthreads();
    if (!args.places) {
        for (uint32_t group = threadIdx.x; group < HW_GPU_SORT_GROUPS; group += HW_GPU_SORT_THREADS)
            if (ours[group])
                atomicAdd(&args.counts->pages[group], ours[group]);
        return;
    }
    reserve(args.counts, ours);
#pragma unroll 8
    for (uint32_t i = first; i < end; i += HW_GPU_SORT_THREADS) {
        uint32_t page = __ldg(remote + i);
        uint32_t position = atomicAdd(&ours[hw_gpu_sort_group(&args, page)], 1);

        args.out[position] = __ldg(local + i);
        args.out[args.count + position] = page;
    }
}

extern "C" __global__ void haulway_counter(hw_gpu_counter_args args)
{
    unsigned long long *counter = (unsigned long long *)args.counter;

    if (args.op == HW_GPU_COUNTER_ADD)
        atomicAdd_system(counter, args.operand);
    else if (args.op == HW_GPU_COUNTER_SET)
        atomicExch_system(counter, args.operand);
    else
        *(unsigned long long *)args.operand = *(volatile unsigned long long *)counter;
}

static __device__ __forceinline__ uint64_t now()
{
    uint64_t time;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

/* The time runs anew with each layer that arrives. */
static __device__ __forceinline__ int hold(const hw_gpu_cue_args &args, uint32_t round,
                                           volatile hw_cue_slot *slot)
{
    uint64_t seen = slot->arrived;
    int status = hw_cue_wait_status(seen, round, args.layers);

    if (status == HAUL_PENDING && slot->gave_up == round)
        return HAUL_ETIMEDOUT;
    for (uint64_t since = now(); status == HAUL_PENDING;) {
        uint64_t word = slot->arrived;

        since = word == seen ? since : now();
        seen = word;
        status = hw_cue_wait_status(word, round, args.layers);
        if (status == HAUL_PENDING && now() - since > args.timeout_ns) {
            slot->gave_up = round;
            status = HAUL_ETIMEDOUT;
        }
    }
    return status;
}

extern "C" __global__ void haulway_cue(hw_gpu_cue_args args)
{
    uint32_t round = *(volatile uint32_t *)args.round;
    volatile hw_cue_slot *slot = (hw_cue_slot *)args.slots + round % HW_CUE_ROUNDS;

    if (args.status)
        *(volatile int32_t *)args.status = hold(args, round, slot);
    else
        slot->released = hw_cue_word(round, HAUL_OK, args.layers);
}
