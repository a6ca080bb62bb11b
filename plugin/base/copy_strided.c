/* Rows of a page or more go to the copy loop for lists. Shorter ones have their own loops. */
#include "plugin/base/copy_strided.h"

#include <string.h>

#include "plugin/base/copy_line.h"

/* Below this length, writing a row down as a piece costs more than copying it. */
#define SHORT_ROW 64
#define LONG_ROW 4096
/* How far prefetches run ahead of the copy, in bytes of rows. */
#define ROWS_AHEAD 3072
#define PIECES 512

/* Copies the first and last `width` bytes of each row, which is all of one up to twice as long. */
static inline __attribute__((always_inline)) void copy_ends(struct hw_strided run, uint64_t width)
{
    char *to = hw_pointer(run.first.to);
    const char *from = hw_pointer(run.first.from);
    uint64_t rest = run.first.length - width;

    for (uint64_t i = 0; !rest && i < run.count; i++)
        memmove(to + i * run.to_step, from + i * run.from_step, width);
    for (uint64_t i = 0; rest && i < run.count; i++) {
        memmove(to + i * run.to_step, from + i * run.from_step, width);
        memmove(to + i * run.to_step + rest, from + i * run.from_step + rest, width);
    }
}

/* Each width is a constant, so that its copy is one load and one store. */
static void copy_short(const struct hw_strided *run)
{
    uint64_t length = run->first.length;

    if (length >= 32)
        copy_ends(*run, 32);
    else if (length >= 16)
        copy_ends(*run, 16);
    else if (length >= 8)
        copy_ends(*run, 8);
    else if (length >= 4)
        copy_ends(*run, 4);
    else if (length >= 2)
        copy_ends(*run, 2);
    else
        copy_ends(*run, 1);
}

static void copy_as_list(const struct hw_strided *runs, size_t count, enum hw_copy_mode mode)
{
    struct hw_piece pieces[PIECES];
    size_t listed = 0;

    for (const struct hw_strided *run = runs; run < runs + count; run++) {
        struct hw_piece piece = run->first;

        if (piece.length < SHORT_ROW) {
            copy_short(run);
            continue;
        }
        for (uint64_t left = run->count; left; left--) {
            pieces[listed++] = piece;
            piece.to += run->to_step;
            piece.from += run->from_step;
            if (listed == PIECES) {
                hw_copy(pieces, listed, mode);
                listed = 0;
            }
        }
    }
    hw_copy(pieces, listed, mode);
}

#ifdef AVX2

/* Drops a run's first `count` rows. */
INLINE void skip_rows(struct hw_strided *run, uint64_t count)
{
    run->first.to += count * run->to_step;
    run->first.from += count * run->from_step;
    run->count -= count;
}

INLINE void prefetch_at(struct hw_piece row, uint64_t at, bool stream)
{
    __builtin_prefetch(hw_pointer(row.from + at));
    if (!stream)
        __builtin_prefetch(hw_pointer(row.to + at), 1);
}

/*
 * Prefetches a line of `next` for each that it copies, which keeps memory evenly busy. With
 * `whole`, the row is whole lines, and a streamed one also begins on a line.
 */
AVX2 INLINE void copy_row(struct hw_piece row, struct hw_piece next, bool stream, bool whole)
{
    char *to = hw_pointer(row.to);
    const char *from = hw_pointer(row.from);
    uint64_t at = stream && !whole ? -row.to % LINE : 0;

    if (at) {
        prefetch_at(next, 0, false);
        memmove(to, from, at);
    }
    for (; at + LINE <= row.length; at += LINE) {
        prefetch_at(next, at, stream);
        copy_line(to + at, from + at, stream);
    }
    prefetch_at(next, row.length - 1, stream && whole);
    if (whole || at == row.length)
        return;
    if (stream || !at)
        memmove(to + at, from + at, row.length - at);
    else
        copy_line(to + row.length - LINE, from + row.length - LINE, false);
}

AVX2 INLINE void copy_each(struct hw_strided run, struct hw_strided ahead, bool stream, bool whole)
{
    for (; run.count; skip_rows(&run, 1), skip_rows(&ahead, 1))
        copy_row(run.first, ahead.first, stream, whole);
}

/* Copies a run, and prefetches as many rows of `ahead`. Each case gets a loop without its tests. */
AVX2 INLINE void copy_run(struct hw_strided run, struct hw_strided ahead, enum hw_copy_mode mode)
{
    /* It is aligned only if every row is. */
    struct hw_piece any = {run.first.to | run.to_step, 0, run.first.length};
    bool stream = streams(&any, mode);
    bool whole = !(((stream ? any.to : 0) | any.length) % LINE);

    if (stream && whole)
        copy_each(run, ahead, true, true);
    else if (whole)
        copy_each(run, ahead, false, true);
    else
        copy_each(run, ahead, stream, false);
}

/* The rows that are prefetched next. */
struct lookahead {
    struct hw_strided run;
    const struct hw_strided *next;
    const struct hw_strided *end;
};

/* It goes on past the last run's end, since the next call is likely to begin there. */
INLINE void look_further(struct lookahead *ahead, uint64_t rows)
{
    skip_rows(&ahead->run, rows);
    if (!ahead->run.count && ahead->next < ahead->end)
        ahead->run = *ahead->next++;
    else if (!ahead->run.count)
        ahead->run.count = UINT64_MAX;
}

/* `usual` is the length of most rows. */
AVX2 static void copy_rows(const struct hw_strided *runs, size_t count, uint64_t usual,
                           enum hw_copy_mode mode)
{
    struct lookahead ahead = {*runs, runs + 1, runs + count};

    for (uint64_t lead = 0; lead < ROWS_AHEAD; lead += usual, look_further(&ahead, 1))
        for (uint64_t at = 0; at < usual; at += LINE)
            prefetch_at(ahead.run.first, at, mode == HW_COPY_STREAMING);
    for (const struct hw_strided *run = runs; run < runs + count; run++) {
        for (struct hw_strided rest = *run; rest.count;) {
            struct hw_strided part = rest;

            part.count = hw_min(rest.count, ahead.run.count);
            copy_run(part, ahead.run, mode);
            skip_rows(&rest, part.count);
            look_further(&ahead, part.count);
        }
    }
    if (mode == HW_COPY_STREAMING)
        _mm_sfence();
}

#endif

void hw_copy_strided(const struct hw_strided *runs, size_t count, enum hw_copy_mode mode)
{
#ifdef AVX2
    /* The first run and the last may be parts of a row. */
    uint64_t usual = count ? runs[count / 2].first.length : 0;

    if (usual >= SHORT_ROW && usual < LONG_ROW && __builtin_cpu_supports("avx2")) {
        copy_rows(runs, count, usual, mode);
        return;
    }
#endif
    copy_as_list(runs, count, mode);
}
