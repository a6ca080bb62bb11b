/*
 * Finds layers x pages in the two flat index arrays of a request.
 *
 * A server lists a request's pages for one layer after another. Cut into rows of the right length,
 * each array is then its first row again and again, with a constant added. The row length is not
 * given, so each divisor of the count is tried; a wrong one fails within a few entries. Every entry
 * is compared before a length is accepted, so the result names exactly the blocks of the list.
 */
#include <stdlib.h>
#include <string.h>

#include "python/binding/indices.h"

/* Preparing a layer costs about as much as preparing this many pages. */
#define LAYER_COST 32
/* No number up to HAUL_MAX_BLOCKS has more divisors. */
#define MOST_DIVISORS 1024

/* A look at two entries of the second row, which rules out most lengths before any allocation. */
static bool may_repeat(struct hp_indices indices, uint64_t pages, uint64_t count)
{
    return pages == count || hp_index_at(indices, 2 * pages - 1) - hp_index_at(indices, pages) ==
                                 hp_index_at(indices, pages - 1) - hp_index_at(indices, 0);
}

/* Writes the first row as distances from its lowest entry. False if they do not fit 31 bits. */
HP_VECTORIZED static bool take_pages(struct hp_indices indices, uint64_t count, uint32_t *pages,
                                     uint64_t *lowest, uint64_t *span)
{
    uint32_t low = UINT32_MAX;
    uint32_t high = 0;

    if (hp_check_pages(indices.values, (int)count, (int)indices.width, INT32_MAX) >= 0)
        return false;
    if (indices.width == 4)
        memcpy(pages, indices.values, count * sizeof(*pages));
    else
        for (uint64_t i = 0; i < count; i++)
            pages[i] = (uint32_t)((const uint64_t *)indices.values)[i];
    for (uint64_t i = 0; i < count; i++) {
        low = pages[i] < low ? pages[i] : low;
        high = pages[i] > high ? pages[i] : high;
    }
    for (uint64_t i = 0; i < count; i++)
        pages[i] -= low;
    *lowest = low;
    *span = high - low;
    return true;
}

/* Each row must lie in one run, and all those runs must have the same block length and stride. */
static bool describe_side(const struct hp_selection *side, uint64_t layers, struct haul_pages *out,
                          uint64_t *bases, uint32_t *pages, uint64_t *block_length)
{
    uint64_t count = out->page_count;
    const struct hp_run *run = NULL;
    uint64_t lowest;
    uint64_t span;

    if (!take_pages(side->indices, count, pages, &lowest, &span))
        return false;
    for (uint64_t layer = 0; layer < layers; layer++) {
        uint64_t low =
            lowest + hp_index_at(side->indices, layer * count) - hp_index_at(side->indices, 0);

        if (!run || low - run->first >= run->count)
            run = hp_run_of(side, low);
        if (!run || span >= run->count - (low - run->first) || !run->length || !run->stride ||
            (low + span) >> 31)
            return false;
        *block_length = *block_length ? *block_length : run->length;
        out->stride = out->stride ? out->stride : run->stride;
        if (run->length != *block_length || run->stride != out->stride)
            return false;
        bases[layer] = run->address + (low - run->first) * run->stride;
    }
    out->bases = bases;
    out->pages = pages;
    return true;
}

static void *try_rows(const struct hp_request *request, uint64_t pages,
                      struct haul_xfer_params *params)
{
    uint64_t layers = request->count / pages;
    struct haul_pages sides[2] = {{.page_count = pages}, {.page_count = pages}};
    uint64_t block_length = 0;

    for (int i = 0; i < 2; i++)
        if (!may_repeat(request->sides[i].indices, pages, request->count))
            return NULL;

    uint64_t *bases = malloc(2 * (layers * sizeof(uint64_t) + pages * sizeof(uint32_t)));
    bool fits = bases;

    for (int i = 0; fits && i < 2; i++)
        fits = describe_side(&request->sides[i], layers, &sides[i], bases + i * layers,
                             (uint32_t *)(bases + 2 * layers) + i * pages, &block_length);
    if (!fits || !hp_rows_repeat(request, pages)) {
        free(bases);
        return NULL;
    }
    params->layer_count = layers;
    params->block_length = block_length;
    params->local = sides[0];
    params->remote = sides[1];
    return bases;
}

struct candidate {
    uint32_t pages;
    uint64_t cost;
};

static int by_cost(const void *a, const void *b)
{
    uint64_t left = ((const struct candidate *)a)->cost;
    uint64_t right = ((const struct candidate *)b)->cost;

    return (left > right) - (left < right);
}

void *hp_describe_paged(const struct hp_request *request, struct haul_xfer_params *params)
{
    struct candidate candidates[MOST_DIVISORS];
    uint32_t count = (uint32_t)request->count;
    size_t found = 0;
    void *memory = NULL;

    if (request->count > HAUL_MAX_BLOCKS)
        return NULL;
    for (uint32_t small = 1; small * small <= count; small++) {
        uint32_t large = count / small;

        if (small * large != count)
            continue;
        candidates[found++] = (struct candidate){large, large + (uint64_t)LAYER_COST * small};
        /* Rows of one page are the list itself, which is cheaper as a list. */
        if (small > 1 && small != large)
            candidates[found++] = (struct candidate){small, small + (uint64_t)LAYER_COST * large};
    }
    qsort(candidates, found, sizeof(*candidates), by_cost);
    for (size_t i = 0; i < found && !memory; i++)
        memory = try_rows(request, candidates[i].pages, params);
    return memory;
}
