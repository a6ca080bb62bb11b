/* The bytes that a test moves. Kernels and the simulated driver include this too. */
#ifndef INFO_PATTERN_H
#define INFO_PATTERN_H

#include <stdint.h>

#ifdef __CUDACC__
#define PATTERN_INLINE static __device__ inline
#else
#define PATTERN_INLINE static inline
#endif

/* Words that look random, so that compression does not make the network seem faster. */
PATTERN_INLINE uint64_t pattern_word(uint64_t seed, uint64_t index)
{
    uint64_t word = (seed + index) * UINT64_C(0x9e3779b97f4a7c15);

    return (word ^ word >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

#endif
