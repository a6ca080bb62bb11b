/* What the copy loops of copy.c and copy_strided.c share. AVX2 is defined if they may use it. */
#ifndef HW_COPY_LINE_H
#define HW_COPY_LINE_H

#include <stdbool.h>

#include "plugin/base/copy.h"
#include "plugin/base/util.h"

/* Sanitizers see memmove(), but no streaming store and not every vector access. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

#define LINE UINT64_C(64)
#define INLINE static inline __attribute__((always_inline))

/*
 * Returns whether a piece gets streaming stores. The partial lines at its ends need ordinary ones,
 * which is too dear for a short piece.
 */
INLINE bool streams(const struct hw_piece *piece, enum hw_copy_mode mode)
{
    return mode == HW_COPY_STREAMING &&
           (piece->length >= 1024 || (piece->length && !((piece->to | piece->length) % LINE)));
}

#if defined(__x86_64__) && !defined(SANITIZED)

#include <immintrin.h>

/* Every CPU with AVX2 runs PREFETCHW, the oldest as a no-op. */
#define AVX2 __attribute__((target("avx2,prfchw")))

/* Copies one cache line. With `stream`, `to` must be the start of one. */
AVX2 INLINE void copy_line(char *to, const char *from, bool stream)
{
    __m256i low = _mm256_loadu_si256((const __m256i *)from);
    __m256i high = _mm256_loadu_si256((const __m256i *)from + 1);

    if (stream) {
        _mm256_stream_si256((__m256i *)to, low);
        _mm256_stream_si256((__m256i *)to + 1, high);
    } else {
        _mm256_storeu_si256((__m256i *)to, low);
        _mm256_storeu_si256((__m256i *)to + 1, high);
    }
}

#endif

#endif
