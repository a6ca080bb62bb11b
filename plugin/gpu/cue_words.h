/*
 * The words through which a cue's kernel and the host talk. C and CUDA both compile it.
 *
 * A graph's arguments never change, so the kernel reads the number of the current round from GPU
 * memory, where the stream has stored it ahead of the replay. Each word of the round's slot carries
 * that number too: a replay that outlives its round can then do no harm to a later one.
 */
#ifndef HW_GPU_CUE_WORDS_H
#define HW_GPU_CUE_WORDS_H

#include "plugin/gpu/kernel.h"
#include "plugin/include/haulway.h"

#define HW_GPU_CUE_KERNEL "haulway_cue"
#define HW_CUE_ROUNDS 16 /* round n has slot n % HW_CUE_ROUNDS; there is no round 0 */

/* In pinned memory. Each side writes one cache line. */
struct hw_cue_slot {
    uint64_t released;
    uint64_t gave_up; /* the round in which a wait has run out of time */
    uint64_t unused[6];
    uint64_t arrived;
    uint64_t unused_too[7];
};

struct hw_gpu_cue_args {
    uint64_t round; /* these three are addresses */
    uint64_t slots;
    uint64_t status; /* 0 for a release */
    uint64_t timeout_ns;
    uint32_t layers; /* how many are released, or awaited */
};

HW_GPU_INLINE uint64_t hw_cue_word(uint32_t round, int status, uint32_t layers)
{
    return (uint64_t)round << 32 | (uint32_t)-status << 24 | layers;
}

/* 0 if the word is of another round. */
HW_GPU_INLINE uint32_t hw_cue_layers(uint64_t word, uint32_t round)
{
    return word >> 32 == round ? (uint32_t)word & 0xffffff : 0;
}

/* What a wait for that many layers comes to, given the slot's `arrived`. */
HW_GPU_INLINE int hw_cue_wait_status(uint64_t word, uint32_t round, uint32_t layers)
{
    int status = -(int)(word >> 24 & 0xff);

    if (!round)
        return HAUL_ESTATE;
    if (word >> 32 != round)
        return HAUL_ECANCELED;
    return hw_cue_layers(word, round) >= layers ? HAUL_OK : status ? status : HAUL_PENDING;
}

#endif
