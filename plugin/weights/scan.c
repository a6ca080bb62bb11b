/* The inner loop: AVX2 where the CPU has it and the rows are contiguous, else word by word. */
#include "plugin/weights/scan.h"

#include <stddef.h>

#include "plugin/weights/cast.h"

static uint64_t scan_from(struct hw_scan *scan, uint32_t first)
{
    const struct hw_box *box = scan->box;
    uint64_t sum = 0;

    for (size_t i = first; i < scan->count; i++) {
        uint32_t word = hw_word_cast(box, scan->tensor + i * box->dims[0].stride);

        sum += (uint64_t)word * scan->keys[i];
        if (scan->copy) {
            scan->words[i] = (uint16_t)word;
            scan->changed[scan->change_count] = (uint8_t)i;
            scan->change_count += word != hw_word_get(box, scan->copy + i * box->word_size);
        }
    }
    return sum;
}

static uint64_t scan_singly(struct hw_scan *scan)
{
    scan->change_count = 0;
    return scan_from(scan, 0);
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c,bmi,popcnt")))
#define LANES 16u
#define STEP 32u /* two vectors, whose comparisons make one mask */
/* The words by which prefetches run ahead. The hardware's own stop at the end of each page. */
#define AHEAD 1024u

/* Eight values, each in the low half of 32 bits. */
AVX2 HW_WEIGHTS_INLINE __m256i to_bf16(const char *at)
{
    __m256 values = _mm256_loadu_ps((const void *)at);
    __m256i bits = _mm256_castps_si256(values);
    __m256i is_odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), is_odd);
    __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));

    _Static_assert(HW_BF16_NAN == 0xffff, "the mask of NaNs is their result");
    return _mm256_srli_epi32(_mm256_or_si256(rounded, is_nan), 16);
}

AVX2 HW_WEIGHTS_INLINE __m128i to_f16(const char *at)
{
    return _mm256_cvtps_ph(_mm256_loadu_ps((const void *)at), _MM_FROUND_TO_NEAREST_INT);
}

AVX2 HW_WEIGHTS_INLINE __m256i load(const char *at, enum hw_load kind)
{
    if (kind == HW_LOAD_8)
        return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)at));
    if (kind == HW_LOAD_16)
        return _mm256_loadu_si256((const void *)at);
    if (kind == HW_LOAD_AS_F16)
        return _mm256_set_m128i(to_f16(at + 32), to_f16(at));
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(to_bf16(at), to_bf16(at + 32)), 0xd8);
}

/* Eight words times their keys, as four sums. */
AVX2 HW_WEIGHTS_INLINE __m256i weigh(__m128i words, const uint32_t *keys)
{
    __m256i even = _mm256_cvtepu16_epi32(words);
    __m256i odd = _mm256_srli_epi64(even, 32);

    return _mm256_add_epi64(_mm256_mul_epu32(even, _mm256_loadu_si256((const void *)keys)),
                            _mm256_mul_epu32(odd, _mm256_loadu_si256((const void *)(keys + 1))));
}

/*
 * Appends the index of each set bit, and returns the new count. Few are set, at random, so it
 * always writes three: a branch for each would be mispredicted.
 */
AVX2 HW_WEIGHTS_INLINE uint32_t list_bits(uint8_t *list, uint32_t count, size_t first,
                                          uint64_t bits)
{
    uint32_t end = count + (uint32_t)__builtin_popcountll(bits);

    do {
#pragma GCC unroll 3
        for (int i = 0; i < 3; i++) {
            list[count++] = (uint8_t)(first + _tzcnt_u64(bits));
            bits = _blsr_u64(bits);
        }
    } while (bits);
    return end;
}

AVX2 HW_WEIGHTS_INLINE uint64_t scan_vectors(struct hw_scan *scan, enum hw_load kind)
{
    size_t word_size = kind == HW_LOAD_8 ? 1 : 2;
    size_t step = kind > HW_LOAD_16 ? 4 : word_size;
    uint32_t whole = scan->count / STEP * STEP;
    const char *tensor = scan->tensor;
    const char *copy = scan->copy;
    const uint32_t *keys = scan->keys;
    __m256i sums = _mm256_setzero_si256();
    uint32_t changes = 0;
    uint64_t differs = 0;

    for (size_t first = 0; first < whole; first += STEP) {
        __m256i same[2];

#pragma GCC unroll 2
        for (size_t k = 0; k < 2; k++) {
            size_t i = first + k * LANES;
            __m256i words = load(tensor + i * step, kind);

            if (!k || step == 4)
                __builtin_prefetch(tensor + (i + AHEAD) * step);
            sums = _mm256_add_epi64(
                sums, _mm256_add_epi64(weigh(_mm256_castsi256_si128(words), keys + i),
                                       weigh(_mm256_extracti128_si256(words, 1), keys + i + 8)));
            _mm256_store_si256((void *)(scan->words + i), words);
            same[k] =
                !copy ? words
                      : _mm256_cmpeq_epi16(words, load(copy + i * word_size,
                                                       word_size == 1 ? HW_LOAD_8 : HW_LOAD_16));
        }
        if (!copy)
            continue;
        __builtin_prefetch(copy + (first + AHEAD) * word_size);

        __m256i bytes = _mm256_permute4x64_epi64(_mm256_packs_epi16(same[0], same[1]), 0xd8);

        differs |= (uint64_t)(uint32_t)~_mm256_movemask_epi8(bytes) << first % 64;
        if (first % 64 || first + STEP == whole) {
            changes = list_bits(scan->changed, changes, first / 64 * 64, differs);
            differs = 0;
        }
    }
    scan->change_count = changes;

    __m128i half = _mm_add_epi64(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    uint64_t sum = (uint64_t)_mm_cvtsi128_si64(half) + (uint64_t)_mm_extract_epi64(half, 1);

    return whole < scan->count ? sum + scan_from(scan, whole) : sum;
}

AVX2 static uint64_t scan_avx2(struct hw_scan *scan)
{
    switch (scan->box->load) {
    case HW_LOAD_8:
        return scan_vectors(scan, HW_LOAD_8);
    case HW_LOAD_16:
        return scan_vectors(scan, HW_LOAD_16);
    case HW_LOAD_AS_BF16:
        return scan_vectors(scan, HW_LOAD_AS_BF16);
    default:
        return scan_vectors(scan, HW_LOAD_AS_F16);
    }
}
#endif

hw_scan_fn hw_scan_for(const struct hw_box *box)
{
#ifdef __x86_64__
    /* Every CPU with AVX2 has the other instructions too. */
    if (box->load != HW_LOAD_SINGLY && __builtin_cpu_supports("avx2"))
        return scan_avx2;
#endif
    return scan_singly;
}
