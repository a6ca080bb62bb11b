/*
 * Whether every row of a request's two index arrays is their first row plus a constant.
 *
 * It must read every index, and for a large request one core's reading takes longer than the GPU's
 * copying. So threads share the rows of a large one.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "python/binding/indices.h"

/* Entries that are compared between two looks at the result. */
#define BATCH 1024
/* A thread costs as much to start as reading a tenth of this. */
#define BYTES_PER_THREAD (UINT64_C(2) << 20)
#define MOST_THREADS 4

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

/* It takes both arrays in turn, so that the memory serves two streams at once. */
static bool row_repeats(const struct hp_request *request, uint64_t row, uint64_t pages)
{
    for (uint64_t at = 0; at < pages; at += BATCH) {
        for (int side = 0; side < 2; side++) {
            struct hp_indices indices = request->sides[side].indices;
            const uint32_t *narrow = (const uint32_t *)indices.values + at;
            const uint64_t *wide = (const uint64_t *)indices.values + at;
            uint64_t start = row * pages;
            uint64_t shift = hp_index_at(indices, start) - hp_index_at(indices, 0);
            uint64_t count = pages - at < BATCH ? pages - at : BATCH;

            if (indices.width == 4
                    ? !is_shifted_narrow(narrow, narrow + start, count, (uint32_t)shift)
                    : !is_shifted_wide(wide, wide + start, count, shift))
                return false;
        }
    }
    return true;
}

struct work {
    const struct hp_request *request;
    uint64_t pages;
    uint64_t rows;
    _Atomic uint64_t next_row;
    atomic_bool differs;
};

static void *compare_rows(void *arg)
{
    struct work *work = arg;
    uint64_t share = 1 + 8 * BATCH / work->pages;
    uint64_t row;

    while (!work->differs && (row = atomic_fetch_add(&work->next_row, share)) < work->rows)
        for (uint64_t end = row + share; row < end && row < work->rows; row++)
            if (!row_repeats(work->request, row, work->pages))
                work->differs = true;
    return NULL;
}

/* Returns how many threads help the caller. They get at most half of the CPUs. */
static uint64_t helpers_for(const struct hp_request *request)
{
    uint64_t width = request->sides[0].indices.width + request->sides[1].indices.width;
    uint64_t threads = request->count * width / BYTES_PER_THREAD;
    cpu_set_t cpus;

    if (threads < 2 || sched_getaffinity(0, sizeof(cpus), &cpus))
        return 0;
    if (threads > (uint64_t)(CPU_COUNT(&cpus) + 1) / 2)
        threads = (uint64_t)(CPU_COUNT(&cpus) + 1) / 2;
    return (threads < MOST_THREADS ? threads : MOST_THREADS) - 1;
}

bool hp_rows_repeat(const struct hp_request *request, uint64_t pages)
{
    struct work work = {request, pages, request->count / pages, 2};
    pthread_t helpers[MOST_THREADS];
    uint64_t started = 0;

    if (work.rows > 1 && !row_repeats(request, 1, pages))
        return false;
    for (uint64_t wanted = work.rows > 2 ? helpers_for(request) : 0; started < wanted; started++)
        if (pthread_create(&helpers[started], NULL, compare_rows, &work))
            break;
    compare_rows(&work);
    while (started)
        pthread_join(helpers[--started], NULL);
    return !work.differs;
}
