/*
 * The coder's inner loops, for one instruction set. All sets give the same bytes.
 *
 * They work on groups of 32 values. A group of `width`-bit values is packed as `width` 32-bit
 * words: word k holds bit k of each value.
 */
#ifndef TCP_CODER_LOOPS_H
#define TCP_CODER_LOOPS_H

#include "plugin/base/util.h"

#define CODER_PLANES UINT64_C(4)
#define CODER_GROUP UINT64_C(32)
#define CODER_WORD sizeof(uint32_t)
#define CODER_MAX_WIDTH 4

/* A table of short codes. Code 0 is the escape: the byte is left to the next level. */
struct coder_level {
    unsigned width;                        /* of a code in bits, from 1 to CODER_MAX_WIDTH */
    uint8_t symbols[1 << CODER_MAX_WIDTH]; /* the byte that each code stands for; 0 for code 0 */
};

struct coder_loops {
    const char *name;
    double byte_ns; /* roughly what coding a byte of bf16 takes */
    /*
     * Shifts 4 * `groups` groups of bytes up by one bit, with `carry` as the lowest, and deals them
     * out to the planes from position `at`. Reads each byte once. Returns the bit shifted out.
     */
    unsigned (*split)(const uint8_t *bytes, size_t groups, unsigned carry,
                      uint8_t *const planes[CODER_PLANES], size_t at);
    /* Undoes split(). The highest bit comes from the byte after the first plane. */
    void (*merge)(const uint8_t *const planes[CODER_PLANES], size_t groups, uint8_t *bytes);
    /* Packs the low `width` bits of each byte. */
    void (*pack_low)(const uint8_t *bytes, size_t groups, unsigned width, uint8_t *packed);
    /* Sets the bits that pack_low() has packed. */
    void (*unpack_low)(const uint8_t *packed, size_t groups, unsigned width, uint8_t *bytes);
    /*
     * Packs for each byte the highest code whose symbol equals its bits in `mask`. Copies the bytes
     * that have none to `escapes`, which may be `bytes`, and returns their number.
     */
    size_t (*encode)(const struct coder_level *level, uint8_t mask, const uint8_t *bytes,
                     size_t groups, uint8_t *packed, uint8_t *escapes);
    /* Returns how many of the packed codes are escapes. */
    size_t (*count_escapes)(const uint8_t *packed, size_t groups, unsigned width);
    /* Undoes encode(). It may read a group past the last of `escapes`. */
    void (*decode)(const struct coder_level *level, const uint8_t *packed, size_t groups,
                   const uint8_t *escapes, uint8_t *bytes);
};

/* The loops in plain C. */
extern const struct coder_loops hw_coder_portable;
/* Returns the fastest loops that this CPU runs. */
const struct coder_loops *hw_coder_fastest(void);

#endif
