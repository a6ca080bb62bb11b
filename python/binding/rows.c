/*
 * Whether every row of a request's two index arrays is their first row plus a constant.
 *
 * It must read every index, and for a large request one core's reading takes longer than the GPU's
 * copying. So threads share the rows of a large one.
 */
#include "python/binding/indices.h"

#define SAMPLE 1024
#define PIECE (HW_PARALLEL_PIECE / (2 * sizeof(uint32_t)))

HP_VECTORIZED static bool is_shifted_narrow(const uint32_t *first, const uint32_t *row,
                                            uint64_t count, uint32_t shift)
{
    uint32_t difference = 0;

    for (uint64_t i = 0; i < count; i++)
        difference |= (row[i] - first[i]) ^ shift;
    return !difference;
}

HP_VECTORIZED static bool is_shifted_wide(const uint64_t *first, const uint64_t *row,
                                          uint64_t count, uint64_t shift)
{
    uint64_t difference = 0;

    for (uint64_t i = 0; i < count; i++)
        difference |= (row[i] - first[i]) ^ shift;
    return !difference;
}

/*
 * Compares `count` entries from `start` on, which lie in one row, with those from `column` on. It
 * takes both arrays in turn, so that the memory serves two streams at once.
 */
static bool entries_repeat(const struct hp_request *request, uint64_t start, uint64_t column,
                           uint64_t count)
{
    for (uint64_t at = 0; at < count; at += HP_BATCH) {
        for (int side = 0; side < 2; side++) {
            struct hp_indices indices = request->sides[side].indices;
            const uint32_t *narrow = (const uint32_t *)indices.values + at;
            const uint64_t *wide = (const uint64_t *)indices.values + at;
            uint64_t shift = hp_index_at(indices, start - column) - hp_index_at(indices, 0);
            uint64_t some = count - at < HP_BATCH ? count - at : HP_BATCH;

            hp_prefetch((const char *)indices.values + start * indices.width, indices.width, at,
                        count);
            if (indices.width == 4
                    ? !is_shifted_narrow(narrow + column, narrow + start, some, (uint32_t)shift)
                    : !is_shifted_wide(wide + column, wide + start, some, shift))
                return false;
        }
    }
    return true;
}

static void compare_piece(void *arg, uint32_t piece)
{
    struct hp_comparison *comparison = arg;
    uint64_t at = comparison->first + piece * PIECE;
    uint64_t end =
        at + PIECE < comparison->request->count ? at + PIECE : comparison->request->count;

    for (uint64_t column = at % comparison->pages; at < end && !comparison->differs; column = 0) {
        uint64_t count =
            comparison->pages - column < end - at ? comparison->pages - column : end - at;

        if (!entries_repeat(comparison->request, at, column, count))
            comparison->differs = true;
        at += count;
    }
}

static uint32_t pieces_of(const struct hp_comparison *comparison)
{
    return (uint32_t)((comparison->request->count - comparison->first + PIECE - 1) / PIECE);
}

bool hp_rows_begin(struct hp_comparison *comparison, const struct hp_request *request,
                   uint64_t pages)
{
    /* A wrong length shows at the start of the second row, before any thread is woken. */
    uint64_t sample = pages == request->count ? 0 : pages < SAMPLE ? pages : SAMPLE;

    *comparison = (struct hp_comparison){request, pages, pages + sample};
    if (!entries_repeat(request, pages, 0, sample))
        return false;
    comparison->is_shared =
        hw_parallel_begin(&hp_threads, pieces_of(comparison), compare_piece, comparison);
    return true;
}

bool hp_rows_end(struct hp_comparison *comparison)
{
    if (comparison->is_shared)
        hw_parallel_end(&hp_threads);
    else
        hw_parallel_run(&hp_threads, pieces_of(comparison), compare_piece, comparison);
    return !comparison->differs;
}
