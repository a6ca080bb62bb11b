/*
 * The memory through which a cue's kernel and the host communicate. C and CUDA both compile it.
 *
 * A graph's arguments never change, so the kernel reads the number of the current round from GPU
 * memory, where the stream has stored it ahead of the replay. Each word of the round's slot carries
 * that number too, so a replay that outlives its round cannot harm a later one.
 */
#ifndef HW_GPU_CUE_WORDS_H
#define HW_GPU_CUE_WORDS_H

#include "plugin/gpu/kernel.h"
#include "plugin/include/haulway.h"

#define HW_GPU_CUE_KERNEL "haulway_cue"
#define HW_CUE_ROUNDS 16 /* round n has slot n % HW_CUE_ROUNDS; there is no round 0 */

/*
 * One round's words, in pinned memory. The kernel writes the first cache line, and the host the
 * second.
 */
struct hw_cue_slot {
    uint64_t released;
    uint64_t gave_up; /* the round in which a wait has run out of time */
    uint64_t unused[6];
    uint64_t arrived;
    uint64_t unused_too[7];
};

struct hw_gpu_cue_args {
    uint64_t round; /* the address of the current round's number */
    uint64_t slots;
    uint64_t status; /* the address that gets a wait's status; 0 for a release */
    uint64_t timeout_ns;
    uint32_t layers; /* how many are released, or awaited */
};

/*
 * Returns the word for `released` or `arrived` that holds a round, a status and a count of layers.
 */
HW_GPU_INLINE uint64_t hw_cue_word(uint32_t round, int status, uint32_t layers)
{
    return (uint64_t)round << 32 | (uint32_t)-status << 24 | layers;
}

/* Returns the count of layers in a word, or 0 if the word is of another round. */
HW_GPU_INLINE uint32_t hw_cue_layers(uint64_t word, uint32_t round)
{
    return word >> 32 == round ? (uint32_t)word & 0xffffff : 0;
}

/*
 * Returns the result of waiting for `layers` layers, given the slot's `arrived` word: HAUL_OK,
 * HAUL_PENDING or an error.
 */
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
