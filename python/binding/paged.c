/*
 * Finds layers x pages in the two flat index arrays of a request.
 *
 * A server lists a request's pages for one layer after another. Cut into rows of the right length,
 * each array is then its first row again and again, with a constant added. The row length is not
 * given, so each divisor of the count is tried; a wrong one fails within a few entries. Every entry
 * is compared before a length is accepted, so the result names exactly the blocks of the list.
 */
#include <stdlib.h>

#include "python/binding/indices.h"

/* Preparing a layer costs about as much as preparing this many pages. */
#define LAYER_COST 32
/* With more layers, a wrong guess would cost too much to prepare it before it is confirmed. */
#define MOST_EARLY_LAYERS 1024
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

    if (!hp_pack_pages(pages, indices, count, INT32_MAX))
        return false;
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

/* Fills in the paged fields. Returns the memory that they point into, to be freed, or NULL. */
static void *describe(const struct hp_request *request, uint64_t pages,
                      struct haul_xfer_params *params)
{
    uint64_t layers = request->count / pages;
    struct haul_pages *sides[2] = {&params->local, &params->remote};
    uint64_t *bases = malloc(2 * (layers * sizeof(uint64_t) + pages * sizeof(uint32_t)));

    params->layer_count = layers;
    for (int i = 0; bases && i < 2; i++) {
        sides[i]->page_count = pages;
        if (!describe_side(&request->sides[i], layers, sides[i], bases + i * layers,
                           (uint32_t *)(bases + 2 * layers) + i * pages, &params->block_length)) {
            free(bases);
            return NULL;
        }
    }
    return bases;
}

static bool try_rows(const struct haul_api *api, haul_peer_t peer, struct hp_request *request,
                     uint64_t pages, int *status)
{
    struct haul_xfer_params params = {.size = sizeof(params), .op = (uint32_t)request->op};
    struct hp_comparison comparison;
    haul_xfer_t xfer = 0;

    if (!may_repeat(request->sides[0].indices, pages, request->count) ||
        !may_repeat(request->sides[1].indices, pages, request->count) ||
        !hp_rows_begin(&comparison, request, pages))
        return false;

    void *memory = describe(request, pages, &params);
    /* Preparing moves nothing, so it need not wait for the threads that compare. */
    bool early = memory && comparison.is_shared && params.layer_count <= MOST_EARLY_LAYERS;

    if (!memory)
        comparison.differs = true;
    if (early)
        *status = api->xfer_prepare(peer, &params, &xfer);

    bool repeats = hp_rows_end(&comparison);

    if (repeats && !early)
        *status = api->xfer_prepare(peer, &params, &xfer);
    free(memory);
    if (!repeats) {
        if (xfer)
            api->xfer_release(xfer);
        return false;
    }
    request->xfer = xfer;
    request->layers = params.layer_count;
    request->bytes = request->count * params.block_length;
    return true;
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

bool hp_prepare_paged(const struct haul_api *api, haul_peer_t peer, struct hp_request *request,
                      int *status)
{
    struct candidate candidates[MOST_DIVISORS];
    uint32_t count = (uint32_t)request->count;
    size_t found = 0;

    if (request->count > HAUL_MAX_BLOCKS)
        return false;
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
    for (size_t i = 0; i < found; i++)
        if (try_rows(api, peer, request, candidates[i].pages, status))
            return true;
    return false;
}
