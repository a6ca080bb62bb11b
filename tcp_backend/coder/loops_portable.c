/* The coder's loops in plain C, on eight bytes at a time where they can. */
#include <string.h>

#include "tcp_backend/coder/loops.h"

#define EACH_BYTE UINT64_C(0x0101010101010101)
#define OCTETS (CODER_GROUP / 8)

static uint64_t load(const uint8_t *bytes)
{
    uint64_t word;

    memcpy(&word, bytes, sizeof(word));
    return word;
}

static void store(uint8_t *bytes, uint64_t word)
{
    memcpy(bytes, &word, sizeof(word));
}

/* Gathers the lowest bit of each of eight bytes. */
static uint8_t gather_bits(uint64_t bytes)
{
    return (uint8_t)((bytes & EACH_BYTE) * UINT64_C(0x0102040810204080) >> 56);
}

/* Undoes gather_bits(). */
static uint64_t spread_bits(uint8_t bits)
{
    return ((bits * EACH_BYTE & UINT64_C(0x8040201008040201)) + 0x7f * EACH_BYTE) >> 7 & EACH_BYTE;
}

static unsigned split(const uint8_t *restrict bytes, size_t groups, unsigned carry,
                      uint8_t *const planes[CODER_PLANES], size_t at)
{
    for (size_t end = at + groups * CODER_GROUP; at < end; at += CODER_GROUP) {
        uint8_t from[1 + CODER_PLANES * CODER_GROUP] = {(uint8_t)(carry << 7)};
        uint8_t shifted[CODER_PLANES * CODER_GROUP];
        uint8_t to[CODER_PLANES][CODER_GROUP];

        /* Compilers turn loops over local arrays of a fixed size into vector instructions. */
        memcpy(from + 1, bytes, sizeof(shifted));
        for (size_t i = 0; i < sizeof(shifted); i++)
            shifted[i] = (uint8_t)(from[i + 1] << 1 | from[i] >> 7);
        for (size_t i = 0; i < CODER_GROUP; i++) {
            to[0][i] = shifted[4 * i];
            to[1][i] = shifted[4 * i + 1];
            to[2][i] = shifted[4 * i + 2];
            to[3][i] = shifted[4 * i + 3];
        }
        for (size_t plane = 0; plane < CODER_PLANES; plane++)
            memcpy(planes[plane] + at, to[plane], CODER_GROUP);
        carry = from[sizeof(shifted)] >> 7;
        bytes += sizeof(shifted);
    }
    return carry;
}

static void merge(const uint8_t *const planes[CODER_PLANES], size_t groups, uint8_t *bytes)
{
    for (size_t at = 0; at < groups * CODER_GROUP; at += CODER_GROUP) {
        const uint8_t *a = planes[0] + at, *b = planes[1] + at;
        const uint8_t *c = planes[2] + at, *d = planes[3] + at;
        uint8_t to[CODER_PLANES * CODER_GROUP];

        for (size_t i = 0; i < CODER_GROUP; i++) {
            to[4 * i] = (uint8_t)(a[i] >> 1 | b[i] << 7);
            to[4 * i + 1] = (uint8_t)(b[i] >> 1 | c[i] << 7);
            to[4 * i + 2] = (uint8_t)(c[i] >> 1 | d[i] << 7);
            to[4 * i + 3] = (uint8_t)(d[i] >> 1 | a[i + 1] << 7);
        }
        memcpy(bytes + CODER_PLANES * at, to, sizeof(to));
    }
}

static void pack_low(const uint8_t *bytes, size_t groups, unsigned width, uint8_t *packed)
{
    for (; groups--; bytes += CODER_GROUP)
        for (unsigned bit = 0; bit < width; bit++)
            for (size_t octet = 0; octet < OCTETS; octet++)
                *packed++ = gather_bits(load(bytes + 8 * octet) >> bit);
}

static void unpack_low(const uint8_t *packed, size_t groups, unsigned width, uint8_t *bytes)
{
    for (; groups--; packed += width * CODER_WORD) {
        for (size_t octet = 0; octet < OCTETS; octet++, bytes += 8) {
            uint64_t values = load(bytes);

            for (unsigned bit = 0; bit < width; bit++)
                values |= spread_bits(packed[bit * CODER_WORD + octet]) << bit;
            store(bytes, values);
        }
    }
}

/* Returns a bit for each of a group's codes that is the escape. */
static uint32_t escapes_of(const uint8_t *packed, unsigned width)
{
    uint32_t coded = 0;

    for (unsigned bit = 0; bit < width; bit++) {
        uint32_t word;

        memcpy(&word, packed + bit * CODER_WORD, sizeof(word));
        coded |= word;
    }
    return ~coded;
}

static size_t encode(const struct coder_level *level, uint8_t mask, const uint8_t *bytes,
                     size_t groups, uint8_t *packed, uint8_t *escapes)
{
    const unsigned width = level->width;
    uint8_t code_of[256] = {0};
    size_t count = 0;

    for (unsigned code = 1; code < 1u << width; code++)
        code_of[level->symbols[code]] = (uint8_t)code;
    for (; groups--; bytes += CODER_GROUP, packed += width * CODER_WORD) {
        for (size_t octet = 0; octet < OCTETS; octet++) {
            uint64_t codes = 0;

#pragma GCC unroll 8
            for (size_t i = 0; i < 8; i++) {
                uint8_t byte = bytes[8 * octet + i];
                uint64_t code = code_of[byte & mask];

                codes |= code << 8 * i;
                escapes[count] = byte;
                count += !code;
            }
            for (unsigned bit = 0; bit < width; bit++)
                packed[bit * CODER_WORD + octet] = gather_bits(codes >> bit);
        }
    }
    return count;
}

static size_t count_escapes(const uint8_t *packed, size_t groups, unsigned width)
{
    size_t count = 0;

    for (; groups--; packed += width * CODER_WORD)
        count += (size_t)__builtin_popcount(escapes_of(packed, width));
    return count;
}

static void decode(const struct coder_level *level, const uint8_t *packed, size_t groups,
                   const uint8_t *escapes, uint8_t *bytes)
{
    const struct coder_level table = *level;

    for (; groups--; bytes += CODER_GROUP, packed += table.width * CODER_WORD) {
        uint8_t codes[CODER_GROUP] = {0};

        unpack_low(packed, 1, table.width, codes);
#pragma GCC unroll 8
        for (size_t i = 0; i < CODER_GROUP; i++)
            bytes[i] = table.symbols[codes[i]];
        for (uint32_t left = escapes_of(packed, table.width); left; left &= left - 1)
            bytes[__builtin_ctz(left)] = *escapes++;
    }
}

const struct coder_loops hw_coder_portable = {.name = "portable",
                                              .byte_ns = 0.7,
                                              .split = split,
                                              .merge = merge,
                                              .pack_low = pack_low,
                                              .unpack_low = unpack_low,
                                              .encode = encode,
                                              .count_escapes = count_escapes,
                                              .decode = decode};
