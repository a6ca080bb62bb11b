/* Checks an array of page numbers and copies it as uint32, in one pass. */
#include "python/binding/indices.h"

#define PIECE (HW_PARALLEL_PIECE / sizeof(uint32_t))

/* Each says whether all are in range: a bad one makes itself or `last` minus it negative. */
HP_VECTORIZED static bool copy_narrow(uint32_t *restrict pages, const uint32_t *values,
                                      uint64_t count, uint32_t last)
{
    uint32_t signs = 0;

    for (uint64_t i = 0; i < count; i++) {
        uint32_t value = values[i];

        signs |= value | (last - value);
        pages[i] = value;
    }
    return !(signs >> 31);
}

HP_VECTORIZED static bool copy_wide(uint32_t *restrict pages, const uint64_t *values,
                                    uint64_t count, uint64_t last)
{
    uint64_t signs = 0;

    for (uint64_t i = 0; i < count; i++) {
        uint64_t value = values[i];

        signs |= value | (last - value);
        pages[i] = (uint32_t)value;
    }
    return !(signs >> 63);
}

struct packing {
    uint32_t *pages;
    struct hp_indices indices;
    uint64_t count;
    int last;
    atomic_bool failed;
};

static void pack_piece(void *arg, uint32_t piece)
{
    struct packing *packing = arg;
    uint64_t first = piece * PIECE;
    uint64_t count = packing->count - first < PIECE ? packing->count - first : PIECE;
    uint64_t width = packing->indices.width;
    const void *values = (const char *)packing->indices.values + first * width;
    uint32_t *pages = packing->pages + first;

    for (uint64_t at = 0; at < count; at += HP_BATCH) {
        uint64_t some = count - at < HP_BATCH ? count - at : HP_BATCH;

        hp_prefetch(values, width, at, count);
        hp_prefetch(pages, sizeof(*pages), at, count);
        if (width == 4 ? !copy_narrow(pages + at, (const uint32_t *)values + at, some,
                                      (uint32_t)packing->last)
                       : !copy_wide(pages + at, (const uint64_t *)values + at, some,
                                    (uint64_t)packing->last))
            packing->failed = true;
    }
}

bool hp_pack_pages(uint32_t *pages, struct hp_indices indices, uint64_t count, int last)
{
    struct packing packing = {pages, indices, count, last};

    hw_parallel_run(&hp_threads, (uint32_t)((count + PIECE - 1) / PIECE), pack_piece, &packing);
    return !packing.failed;
}
