/* The coder's loops in AVX2, where a group is one vector, and the choice between the sets. */
#include "tcp_backend/coder/loops.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <pthread.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,popcnt")))
#define INLINE static inline __attribute__((always_inline)) AVX2
#define UNROLLED _Pragma("GCC unroll 16")
/* Calls `loop` with the width as a constant, so that its inner loops unroll. */
#define FOR_WIDTH(width, loop, ...)                                                                \
    ((width) == 1   ? loop(1, __VA_ARGS__)                                                         \
     : (width) == 2 ? loop(2, __VA_ARGS__)                                                         \
     : (width) == 3 ? loop(3, __VA_ARGS__)                                                         \
                    : loop(4, __VA_ARGS__))
/* How far split() prefetches, since the hardware stops at each page's end. */
#define AHEAD 2048

/* For each choice among eight bytes, the shuffle that moves the chosen ones to the front. */
static uint8_t to_front[256][8];

INLINE __m256i load(const uint8_t *bytes)
{
    return _mm256_loadu_si256((const __m256i_u *)bytes);
}

INLINE void store(uint8_t *bytes, __m256i vector)
{
    _mm256_storeu_si256((__m256i_u *)bytes, vector);
}

INLINE uint32_t load_word(const uint8_t *packed, unsigned index)
{
    uint32_t word;

    memcpy(&word, packed + index * CODER_WORD, sizeof(word));
    return word;
}

AVX2 static unsigned split(const uint8_t *bytes, size_t groups, unsigned carry,
                           uint8_t *const planes[CODER_PLANES], size_t at)
{
    const __m256i by_plane = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    uint8_t *const to[] = {planes[0], planes[1], planes[2], planes[3]};
    __m256i before = _mm256_set1_epi64x(carry ? -1 : 0);

    for (; groups--; at += CODER_GROUP, bytes += CODER_PLANES * CODER_GROUP) {
        __m256i v[CODER_PLANES];

        __builtin_prefetch(hw_pointer((uintptr_t)bytes + AHEAD));
        __builtin_prefetch(hw_pointer((uintptr_t)bytes + AHEAD + HW_CACHE_LINE));
        UNROLLED
        for (size_t i = 0; i < CODER_PLANES; i++) {
            __m256i now = load(bytes + i * CODER_GROUP);
            __m256i lower =
                _mm256_alignr_epi8(now, _mm256_permute2x128_si256(before, now, 0x21), 8);

            v[i] = _mm256_shuffle_epi8(
                _mm256_or_si256(_mm256_add_epi64(now, now), _mm256_srli_epi64(lower, 63)),
                by_plane);
            before = now;
        }

        __m256i low01 = _mm256_unpacklo_epi32(v[0], v[1]);
        __m256i low23 = _mm256_unpacklo_epi32(v[2], v[3]);
        __m256i high01 = _mm256_unpackhi_epi32(v[0], v[1]);
        __m256i high23 = _mm256_unpackhi_epi32(v[2], v[3]);

        v[0] = _mm256_unpacklo_epi64(low01, low23);
        v[1] = _mm256_unpackhi_epi64(low01, low23);
        v[2] = _mm256_unpacklo_epi64(high01, high23);
        v[3] = _mm256_unpackhi_epi64(high01, high23);
        UNROLLED
        for (size_t i = 0; i < CODER_PLANES; i++)
            store(to[i] + at, _mm256_permutevar8x32_epi32(v[i], in_order));
    }
    return (unsigned)_mm256_movemask_epi8(before) >> 31;
}

/* Shifts each byte down by a bit, and puts the lowest bit of `above`'s byte on top. */
INLINE __m256i shift_down(__m256i bytes, __m256i above)
{
    const __m256i top = _mm256_set1_epi8(INT8_MIN);

    return _mm256_or_si256(_mm256_andnot_si256(top, _mm256_srli_epi16(bytes, 1)),
                           _mm256_and_si256(top, _mm256_slli_epi16(above, 7)));
}

AVX2 static void merge(const uint8_t *const planes[CODER_PLANES], size_t groups, uint8_t *bytes)
{
    const uint8_t *const from[] = {planes[0], planes[1], planes[2], planes[3], planes[0] + 1};

    for (size_t at = 0; groups--; at += CODER_GROUP, bytes += CODER_PLANES * CODER_GROUP) {
        __m256i v[CODER_PLANES];

        UNROLLED
        for (size_t i = 0; i < CODER_PLANES; i++)
            v[i] = shift_down(load(from[i] + at), load(from[i + 1] + at));

        __m256i low01 = _mm256_unpacklo_epi8(v[0], v[1]);
        __m256i low23 = _mm256_unpacklo_epi8(v[2], v[3]);
        __m256i high01 = _mm256_unpackhi_epi8(v[0], v[1]);
        __m256i high23 = _mm256_unpackhi_epi8(v[2], v[3]);

        v[0] = _mm256_unpacklo_epi16(low01, low23);
        v[1] = _mm256_unpackhi_epi16(low01, low23);
        v[2] = _mm256_unpacklo_epi16(high01, high23);
        v[3] = _mm256_unpackhi_epi16(high01, high23);
        store(bytes, _mm256_permute2x128_si256(v[0], v[1], 0x20));
        store(bytes + CODER_GROUP, _mm256_permute2x128_si256(v[2], v[3], 0x20));
        store(bytes + 2 * CODER_GROUP, _mm256_permute2x128_si256(v[0], v[1], 0x31));
        store(bytes + 3 * CODER_GROUP, _mm256_permute2x128_si256(v[2], v[3], 0x31));
    }
}

/* Packs one group. Returns a bit for each value that is 0. */
INLINE uint32_t pack(unsigned width, __m256i values, uint8_t *packed)
{
    uint32_t any = 0;

    UNROLLED
    for (unsigned bit = 0; bit < width; bit++) {
        uint32_t word = (uint32_t)_mm256_movemask_epi8(_mm256_slli_epi16(values, 7 - (int)bit));

        memcpy(packed + bit * CODER_WORD, &word, sizeof(word));
        any |= word;
    }
    return ~any;
}

INLINE __m256i unpack(unsigned width, const uint8_t *packed)
{
    const __m256i own_byte =
        _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
    const __m256i own_bit = _mm256_set1_epi64x((int64_t)UINT64_C(0x8040201008040201));
    __m256i values = _mm256_setzero_si256();

    UNROLLED
    for (unsigned i = 1; i <= width; i++) {
        __m256i bits =
            _mm256_shuffle_epi8(_mm256_set1_epi32((int)load_word(packed, width - i)), own_byte);

        values = _mm256_sub_epi8(_mm256_add_epi8(values, values),
                                 _mm256_cmpeq_epi8(_mm256_and_si256(bits, own_bit), own_bit));
    }
    return values;
}

INLINE void pack_all(unsigned width, const uint8_t *bytes, size_t groups, uint8_t *packed)
{
    for (; groups--; bytes += CODER_GROUP, packed += width * CODER_WORD)
        pack(width, load(bytes), packed);
}

AVX2 static void pack_low(const uint8_t *bytes, size_t groups, unsigned width, uint8_t *packed)
{
    FOR_WIDTH(width, pack_all, bytes, groups, packed);
}

INLINE void unpack_all(unsigned width, const uint8_t *packed, size_t groups, uint8_t *bytes)
{
    for (; groups--; bytes += CODER_GROUP, packed += width * CODER_WORD)
        store(bytes, _mm256_or_si256(load(bytes), unpack(width, packed)));
}

AVX2 static void unpack_low(const uint8_t *packed, size_t groups, unsigned width, uint8_t *bytes)
{
    FOR_WIDTH(width, unpack_all, packed, groups, bytes);
}

INLINE size_t encode_all(unsigned width, const struct coder_level *level, uint8_t mask,
                         const uint8_t *bytes, size_t groups, uint8_t *packed, uint8_t *escapes)
{
    __m256i symbols[1 << CODER_MAX_WIDTH];
    const unsigned code_count = 1u << width;
    size_t count = 0;

    UNROLLED
    for (unsigned code = 1; code < code_count; code++)
        symbols[code] = _mm256_set1_epi8((char)level->symbols[code]);
    for (; groups--; bytes += CODER_GROUP, packed += width * CODER_WORD) {
        __m256i values = _mm256_and_si256(load(bytes), _mm256_set1_epi8((char)mask));
        __m256i codes = _mm256_setzero_si256();

        UNROLLED
        for (unsigned code = 1; code < code_count; code++)
            codes =
                _mm256_max_epu8(codes, _mm256_and_si256(_mm256_cmpeq_epi8(values, symbols[code]),
                                                        _mm256_set1_epi8((char)code)));

        uint32_t escaped = pack(width, codes, packed);

        UNROLLED
        for (size_t at = 0; at < CODER_GROUP; at += 8) {
            unsigned chosen = escaped >> at & 0xff;

            _mm_storeu_si64(escapes + count, _mm_shuffle_epi8(_mm_loadu_si64(bytes + at),
                                                              _mm_loadu_si64(to_front[chosen])));
            count += (size_t)__builtin_popcount(chosen);
        }
    }
    return count;
}

AVX2 static size_t encode(const struct coder_level *level, uint8_t mask, const uint8_t *bytes,
                          size_t groups, uint8_t *packed, uint8_t *escapes)
{
    return FOR_WIDTH(level->width, encode_all, level, mask, bytes, groups, packed, escapes);
}

/* Returns a bit for each of a group's codes that is the escape. */
INLINE uint32_t escapes_of(unsigned width, const uint8_t *packed)
{
    uint32_t any = 0;

    UNROLLED
    for (unsigned bit = 0; bit < width; bit++)
        any |= load_word(packed, bit);
    return ~any;
}

INLINE size_t count_all(unsigned width, const uint8_t *packed, size_t groups)
{
    size_t count = 0;

    for (; groups--; packed += width * CODER_WORD)
        count += (size_t)__builtin_popcount(escapes_of(width, packed));
    return count;
}

AVX2 static size_t count_escapes(const uint8_t *packed, size_t groups, unsigned width)
{
    return FOR_WIDTH(width, count_all, packed, groups);
}

INLINE void decode_all(unsigned width, const struct coder_level *level, const uint8_t *packed,
                       size_t groups, const uint8_t *escapes, uint8_t *bytes)
{
    const __m256i symbols =
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)level->symbols));

    for (; groups--; bytes += CODER_GROUP, packed += width * CODER_WORD) {
        uint32_t escaped = escapes_of(width, packed);
        __m256i codes = unpack(width, packed);
        __m256i is_escape = _mm256_cmpeq_epi8(codes, _mm256_setzero_si256());
        __m256i next =
            _mm256_loadu2_m128i((const __m128i_u *)(escapes + __builtin_popcount(escaped & 0xffff)),
                                (const __m128i_u *)escapes);
        /* In each half, the nth escape sums to -n, whose complement is its index in `next`. */
        __m256i sums = _mm256_add_epi8(is_escape, _mm256_slli_si256(is_escape, 1));

        sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 2));
        sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 4));
        sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 8));
        next = _mm256_shuffle_epi8(next, _mm256_xor_si256(sums, is_escape));
        store(bytes, _mm256_or_si256(_mm256_shuffle_epi8(symbols, codes),
                                     _mm256_and_si256(next, is_escape)));
        escapes += __builtin_popcount(escaped);
    }
}

AVX2 static void decode(const struct coder_level *level, const uint8_t *packed, size_t groups,
                        const uint8_t *escapes, uint8_t *bytes)
{
    FOR_WIDTH(level->width, decode_all, level, packed, groups, escapes, bytes);
}

static void make_shuffles(void)
{
    for (unsigned chosen = 0; chosen < HW_COUNT(to_front); chosen++)
        for (unsigned left = chosen, count = 0; left; left &= left - 1)
            to_front[chosen][count++] = (uint8_t)__builtin_ctz(left);
}

const struct coder_loops *hw_coder_fastest(void)
{
    static const struct coder_loops avx2 = {.name = "avx2",
                                            .byte_ns = 0.15,
                                            .split = split,
                                            .merge = merge,
                                            .pack_low = pack_low,
                                            .unpack_low = unpack_low,
                                            .encode = encode,
                                            .count_escapes = count_escapes,
                                            .decode = decode};
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_shuffles);
    return __builtin_cpu_supports("avx2") ? &avx2 : &hw_coder_portable;
}

#else

const struct coder_loops *hw_coder_fastest(void)
{
    return &hw_coder_portable;
}

#endif
