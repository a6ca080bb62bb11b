/* Seeded contents for the tests of compression. */
#ifndef T_COMPRESSION_VALUES_H
#define T_COMPRESSION_VALUES_H

#include <stddef.h>
#include <stdint.h>

/* The floating-point formats come first. */
enum values_kind {
    VALUES_BF16,
    VALUES_FP16,
    VALUES_FP32,
    VALUES_E4M3,
    VALUES_E5M2,
    VALUES_ZEROS,
    VALUES_TEXT,
    VALUES_RANDOM,
    VALUES_KINDS
};

/*
 * Fills `length` bytes. Floating-point values are about normally distributed, but `special` in 256
 * of them are NaNs, infinities, denormals or zeros of either sign.
 */
void values_fill(uint8_t *bytes, size_t length, enum values_kind kind, unsigned special,
                 uint64_t *seed);
/* Fills `length` bytes with spans of any kind, each of any length up to `longest`. */
void values_mix(uint8_t *bytes, size_t length, size_t longest, uint64_t *seed);

#endif
