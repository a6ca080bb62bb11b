/*
 * The operations that block.h needs of a GPU, each with its meaning in C. C code defines
 * HW_REACH(), which turns an address on the GPU into a pointer.
 */
#ifndef HW_GPU_WEIGHTS_PRIMITIVES_H
#define HW_GPU_WEIGHTS_PRIMITIVES_H

#include "plugin/gpu/weights/args.h"
#include "plugin/weights/cast.h"

struct __attribute__((aligned(16))) hw_vector {
    uint32_t part[4];
};

#ifdef __CUDACC__
#define HW_REACH(address) ((void *)(address))
#define HW_UNROLL _Pragma("unroll")
#define HW_NO_UNROLL _Pragma("unroll 1")
#define HW_EACH_THREAD(thread) for (uint32_t thread = threadIdx.x, once = 1; once; once = 0)

/* Waits for all threads of the block. */
HW_WEIGHTS_INLINE void hw_barrier(void)
{
    __syncthreads();
}

/*
 * Loads 16 bytes. Weights are read once, so these loads and stores ask the cache not to keep them.
 */
HW_WEIGHTS_INLINE struct hw_vector hw_load_16(uint64_t address)
{
    uint4 data = __ldcs((const uint4 *)address);

    return {{data.x, data.y, data.z, data.w}};
}

/* Loads 8 bytes into the lower half of a vector. */
HW_WEIGHTS_INLINE struct hw_vector hw_load_8(uint64_t address)
{
    uint2 data = __ldcs((const uint2 *)address);

    return {{data.x, data.y, 0, 0}};
}

/* Stores 16 bytes. */
HW_WEIGHTS_INLINE void hw_store_16(uint64_t address, struct hw_vector data)
{
    __stcs((uint4 *)address, make_uint4(data.part[0], data.part[1], data.part[2], data.part[3]));
}

/* Stores 8 bytes. */
HW_WEIGHTS_INLINE void hw_store_8(uint64_t address, uint32_t low, uint32_t high)
{
    __stcs((uint2 *)address, make_uint2(low, high));
}

/* Casts the bits of two floats into the halves of the result. */
HW_WEIGHTS_INLINE uint32_t hw_cast_pair(uint32_t low, uint32_t high, bool to_bf16)
{
    uint32_t pair;

    if (to_bf16) {
        __nv_bfloat162 both = __floats2bfloat162_rn(__uint_as_float(low), __uint_as_float(high));

        memcpy(&pair, &both, sizeof(pair));
    } else {
        __half2 both = __floats2half2_rn(__uint_as_float(low), __uint_as_float(high));

        memcpy(&pair, &both, sizeof(pair));
    }
    return pair;
}

/* The index of the lowest bit that is set. */
HW_WEIGHTS_INLINE uint32_t hw_lowest_bit(uint64_t bits)
{
    return (uint32_t)__ffsll((long long)bits) - 1;
}

/* Adds 1 atomically, and returns what was there before. */
HW_WEIGHTS_INLINE uint32_t hw_count_one(uint32_t *counter)
{
    return atomicAdd(counter, 1);
}

/* Adds atomically, and returns what was there before. */
HW_WEIGHTS_INLINE uint64_t hw_add(uint64_t *sum, uint64_t value)
{
    return atomicAdd((unsigned long long *)sum, (unsigned long long)value);
}

/* Adds what each of the block's threads has summed. All of them come here. */
HW_WEIGHTS_INLINE void hw_add_all(uint64_t *sum, uint64_t value)
{
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(0xffffffffu, (unsigned long long)value, distance);
    if (threadIdx.x % 32 == 0)
        hw_add(sum, value);
}
#else
/* The operations above in plain C, where one thread runs the whole block. */
#include <stdlib.h>

#define HW_UNROLL
#define HW_NO_UNROLL
/* Backwards, since a GPU promises no order. */
#define HW_EACH_THREAD(thread) for (uint32_t thread = HW_GPU_PASS_THREADS; (thread)--;)

HW_WEIGHTS_INLINE void hw_barrier(void)
{
}

/* A GPU faults on a vector that is not aligned. */
HW_WEIGHTS_INLINE void *hw_reach_vector(uint64_t address, uint64_t size)
{
    if (address % size)
        abort();
    return HW_REACH(address);
}

HW_WEIGHTS_INLINE struct hw_vector hw_load_16(uint64_t address)
{
    return *(const struct hw_vector *)hw_reach_vector(address, 16);
}

HW_WEIGHTS_INLINE struct hw_vector hw_load_8(uint64_t address)
{
    struct hw_vector data = {{0}};

    memcpy(&data, hw_reach_vector(address, 8), 8);
    return data;
}

HW_WEIGHTS_INLINE void hw_store_16(uint64_t address, struct hw_vector data)
{
    memcpy(hw_reach_vector(address, 16), &data, 16);
}

HW_WEIGHTS_INLINE void hw_store_8(uint64_t address, uint32_t low, uint32_t high)
{
    memcpy(hw_reach_vector(address, 8), (uint32_t[]){low, high}, 8);
}

HW_WEIGHTS_INLINE uint32_t hw_cast_pair(uint32_t low, uint32_t high, bool to_bf16)
{
    return to_bf16 ? hw_to_bf16(hw_float_of(low)) | hw_to_bf16(hw_float_of(high)) << 16
                   : hw_to_f16(hw_float_of(low)) | hw_to_f16(hw_float_of(high)) << 16;
}

HW_WEIGHTS_INLINE uint32_t hw_lowest_bit(uint64_t bits)
{
    return (uint32_t)__builtin_ctzll(bits);
}

HW_WEIGHTS_INLINE uint32_t hw_count_one(uint32_t *counter)
{
    return (*counter)++;
}

HW_WEIGHTS_INLINE uint64_t hw_add(uint64_t *sum, uint64_t value)
{
    *sum += value;
    return *sum - value;
}

/* Here one variable has summed for all threads. */
HW_WEIGHTS_INLINE void hw_add_all(uint64_t *sum, uint64_t value)
{
    *sum += value;
}
#endif

#endif
