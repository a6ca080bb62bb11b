/* The copy loop: AVX2 with prefetching where the CPU has it, and memmove() elsewhere. */
#include "plugin/base/copy.h"

#include <string.h>

#include "plugin/base/copy_line.h"

#define PAGE UINT64_C(4096)
/* How far prefetches run ahead of the copy: about what one core can have in flight. */
#define AHEAD UINT64_C(1024)

/*
 * Prefetches the first bytes of the pieces ahead, since hardware cannot guess where a piece starts.
 */
struct prefetcher {
    const struct hw_piece *next;
    const struct hw_piece *end;
    uint64_t lead; /* bytes from the copy's position to `next` */
};

INLINE void prefetch_start(const struct hw_piece *piece, enum hw_copy_mode mode)
{
    uint64_t length = hw_min(piece->length, AHEAD);

    for (uint64_t at = piece->from & -LINE; at < piece->from + length; at += LINE)
        __builtin_prefetch(hw_pointer(at));
    if (!streams(piece, mode)) {
        for (uint64_t at = piece->to & -LINE; at < piece->to + length; at += LINE)
            __builtin_prefetch(hw_pointer(at), 1);
        return;
    }
    if (piece->to % LINE)
        __builtin_prefetch(hw_pointer(piece->to), 1);
    if ((piece->to + piece->length) % LINE)
        __builtin_prefetch(hw_pointer(piece->to + piece->length), 1);
}

/* Moves the prefetcher on. Call it before each piece is copied. */
INLINE void prefetch_ahead(struct prefetcher *prefetcher, const struct hw_piece *piece,
                           enum hw_copy_mode mode)
{
    for (; prefetcher->next < prefetcher->end && prefetcher->lead < piece->length + AHEAD;
         prefetcher->next++) {
        prefetch_start(prefetcher->next, mode);
        prefetcher->lead += prefetcher->next->length;
    }
    prefetcher->lead -= piece->length;
}

void hw_copy_portable(const struct hw_piece *pieces, size_t count)
{
    if (!count)
        return;

    struct prefetcher prefetcher = {pieces, pieces + count};

    for (const struct hw_piece *piece = pieces; piece < prefetcher.end; piece++) {
        prefetch_ahead(&prefetcher, piece, HW_COPY_CACHED);
        if (piece->length)
            memmove(hw_pointer(piece->to), hw_pointer(piece->from), piece->length);
    }
}

#ifdef AVX2

/* Intel's prefetcher follows one stream in each page, so several pages at once go faster. */
AVX2 INLINE void copy_pages(char *to, const char *from, uint64_t pages, bool stream)
{
    for (uint64_t offset = 0; offset < PAGE; offset += 2 * LINE) {
        for (uint64_t at = offset; at < pages * PAGE; at += PAGE) {
            uint64_t next = at + 4 * LINE + (offset < PAGE - 4 * LINE ? 0 : (pages - 1) * PAGE);

            __builtin_prefetch(from + next);
            __builtin_prefetch(from + next + LINE);
            if (!stream) {
                __builtin_prefetch(to + next, 1);
                __builtin_prefetch(to + next + LINE, 1);
            }
            copy_line(to + at, from + at, stream);
            copy_line(to + at + LINE, from + at + LINE, stream);
        }
    }
}

/* `to` and `length` are multiples of a line. */
AVX2 INLINE void copy_lines(char *to, const char *from, uint64_t length, bool stream)
{
    uint64_t at = 0;

    if (length >= 2 * PAGE && __builtin_cpu_is("intel")) {
        for (; length - at >= 4 * PAGE; at += 4 * PAGE)
            copy_pages(to + at, from + at, 4, stream);
        for (; stream && length - at >= 2 * PAGE; at += 2 * PAGE)
            copy_pages(to + at, from + at, 2, stream);
    }
    for (; at + AHEAD < length; at += LINE) {
        __builtin_prefetch(from + at + AHEAD);
        if (!stream)
            __builtin_prefetch(to + at + AHEAD, 1);
        copy_line(to + at, from + at, stream);
    }
    for (; at < length; at += LINE)
        copy_line(to + at, from + at, stream);
}

AVX2 INLINE void copy_piece(const struct hw_piece *piece, bool stream)
{
    char *to = hw_pointer(piece->to);
    const char *from = hw_pointer(piece->from);
    uint64_t length = piece->length;

    if (length < LINE) {
        if (length)
            memmove(to, from, length);
        return;
    }

    uint64_t head = -piece->to % LINE;
    uint64_t tail = (length - head) % LINE;

    /* A line must not get both kinds of store, so beside streamed ones the ends are exact. */
    if (head && stream)
        memmove(to, from, head);
    else if (head)
        copy_line(to, from, false);
    copy_lines(to + head, from + head, length - head - tail, stream);
    if (tail && stream)
        memmove(to + length - tail, from + length - tail, tail);
    else if (tail)
        copy_line(to + length - LINE, from + length - LINE, false);
}

/* Whether it is whole lines, and ends before Intel's prefetcher has got up to speed. */
AVX2 INLINE bool is_a_few_pages(const struct hw_piece *piece)
{
    return piece->length >= PAGE && piece->length < 8 * PAGE &&
           !((piece->to | piece->length) % LINE) && __builtin_cpu_is("intel");
}

/*
 * Meanwhile the next piece goes into the second-level cache, which waits for more lines at once
 * than the first. On a Xeon, scattered pieces of 8 KiB gain a fifth.
 */
AVX2 INLINE void stream_and_prefetch(const struct hw_piece *piece, const struct hw_piece *next)
{
    char *to = hw_pointer(piece->to);
    const char *from = hw_pointer(piece->from);
    uint64_t ahead = next->from;

    for (uint64_t at = 0, length = piece->length; at < length; at += LINE) {
        __builtin_prefetch(hw_pointer(ahead + at), 0, 2);
        copy_line(to + at, from + at, true);
    }
}

AVX2 static void copy_avx2(const struct hw_piece *pieces, size_t count, enum hw_copy_mode mode)
{
    struct prefetcher prefetcher = {pieces, pieces + count};

    for (const struct hw_piece *piece = pieces; piece < prefetcher.end; piece++) {
        prefetch_ahead(&prefetcher, piece, mode);
        if (!streams(piece, mode))
            copy_piece(piece, false);
        else if (is_a_few_pages(piece) && piece + 1 < prefetcher.end)
            stream_and_prefetch(piece, piece + 1);
        else
            copy_piece(piece, true);
    }
    if (mode == HW_COPY_STREAMING)
        _mm_sfence();
}

void hw_copy(const struct hw_piece *pieces, size_t count, enum hw_copy_mode mode)
{
    if (count && __builtin_cpu_supports("avx2"))
        copy_avx2(pieces, count, mode);
    else
        hw_copy_portable(pieces, count);
}

#else

void hw_copy(const struct hw_piece *pieces, size_t count, enum hw_copy_mode mode)
{
    hw_copy_portable(pieces, count);
}

#endif
