/* Makes floating-point values, and other contents, from a seed. */
#include "test/compression/values.h"

#include <string.h>

#include "test/support/buffer.h"

static const struct format {
    unsigned exponent_bits;
    unsigned mantissa_bits;
} formats[] = {
    [VALUES_BF16] = {8, 7}, [VALUES_FP16] = {5, 10}, [VALUES_FP32] = {8, 23},
    [VALUES_E4M3] = {4, 3}, [VALUES_E5M2] = {5, 2},
};

/* A sum of four uniform numbers is close to normal. Returns its exponent, as seen from the top. */
static unsigned octaves_down(uint64_t random)
{
    int sum = 0;

    for (int i = 0; i < 4; i++)
        sum += (int16_t)(random >> 16 * i);
    return (unsigned)__builtin_clz((unsigned)(sum < 0 ? -sum : sum) | 1) - 14;
}

static uint32_t value_of(struct format format, unsigned special, uint64_t *seed)
{
    uint64_t random = t_random(seed);
    uint32_t all_ones = (1u << format.exponent_bits) - 1;
    uint32_t top = all_ones * 3 / 4;
    uint32_t down = octaves_down(t_random(seed));
    uint32_t exponent = down < top ? top - down : 0;
    uint32_t mantissa = (uint32_t)random & ((1u << format.mantissa_bits) - 1);
    uint32_t sign = random >> 32 & 1;

    if (random >> 56 < special) {
        exponent = random >> 33 & 1 ? all_ones : 0;
        mantissa = random >> 34 & 1 ? mantissa : 0;
    }
    return (sign << format.exponent_bits | exponent) << format.mantissa_bits | mantissa;
}

__attribute__((no_sanitize("thread"))) void
values_fill(uint8_t *bytes, size_t length, enum values_kind kind, unsigned special, uint64_t *seed)
{
    if (kind == VALUES_ZEROS) {
        memset(bytes, 0, length);
    } else if (kind == VALUES_RANDOM) {
        t_pattern(bytes, length, t_random(seed) | 1, 0);
    } else if (kind == VALUES_TEXT) {
        for (size_t at = 0; at < length; at++)
            bytes[at] = (uint8_t) "eee ttaaoinshrdlu, 0123456789.\nE"[t_random(seed) % 32];
    } else {
        size_t width = (1 + formats[kind].exponent_bits + formats[kind].mantissa_bits) / 8;
        uint32_t value = 0;

        for (size_t at = 0; at < length; at++, value >>= 8) {
            if (!(at & (width - 1)))
                value = value_of(formats[kind], special, seed);
            bytes[at] = (uint8_t)value;
        }
    }
}

void values_mix(uint8_t *bytes, size_t length, size_t longest, uint64_t *seed)
{
    static const unsigned specials[] = {0, 0, 1, 16, 128, 256};

    for (size_t part; length; bytes += part, length -= part) {
        enum values_kind kind = (enum values_kind)(t_random(seed) % VALUES_KINDS);

        part = 1 + t_random(seed) % longest;
        part = part < length ? part : length;
        values_fill(bytes, part, kind, specials[t_random(seed) % 6], seed);
    }
}
