/*
 * The loops over page numbers and descriptors that would be too slow in Python. None needs the
 * GIL. They reach the library only through its public header, and have threads of their own.
 *
 * An array of indices has entries of `width` bytes: 4 for int32, or 8 for int64.
 */
#ifndef PYTHON_INDICES_H
#define PYTHON_INDICES_H

#include <stdbool.h>

#include <haulway.h>

#include "plugin/base/parallel.h"

/* Reading indices takes most of a request's time, and the widest vectors halve it. */
#ifdef __x86_64__
#define HP_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define HP_VECTORIZED
#endif

struct hp_indices {
    const void *values;
    uint64_t width;
};

/* A negative entry comes out larger than any count. */
static inline uint64_t hp_index_at(struct hp_indices indices, uint64_t i)
{
    return (uint64_t)(indices.width == 4 ? ((const int32_t *)indices.values)[i]
                                         : ((const int64_t *)indices.values)[i]);
}

extern struct hw_parallel hp_threads;

/* The loops take this many entries at a time, and call hp_prefetch() in between. */
#define HP_BATCH 256

/*
 * Asks for the entries 4 KiB ahead of the batch that begins at `at`, of `count` in all. The CPU's
 * own prefetcher stops at the end of each page, which makes a loop a quarter slower.
 */
static inline void hp_prefetch(const void *values, uint64_t width, uint64_t at, uint64_t count)
{
    const uint64_t ahead = 4096;
    uint64_t end = (at + HP_BATCH) * width + ahead;

    end = end < count * width ? end : count * width;
    for (uint64_t byte = at ? at * width + ahead : 0; byte < end; byte += 64)
        __builtin_prefetch((const char *)values + byte, 0, 2);
}

/* Copies `count` indices to `pages`. Returns whether all are from 0 to `last`. */
bool hp_pack_pages(uint32_t *pages, struct hp_indices indices, uint64_t count, int last);

/* Evenly spaced blocks of one length in one region: entries `first` on of a descriptor list. */
struct hp_run {
    uint64_t first;
    uint64_t count;
    uint64_t address;
    uint64_t length;
    uint64_t stride;
};

/* One of NIXL's descriptors. */
struct hp_descriptor {
    uint64_t address;
    uint64_t length;
    uint64_t device;
};

/*
 * Folds descriptors into runs, and returns how many; with a NULL `runs` it only counts them.
 * Neighbours whose entries in `regions` differ lie in different regions, and never share a run.
 */
uint64_t hp_find_runs(const struct hp_descriptor *descriptors, const uint64_t *regions,
                      uint64_t count, struct hp_run *runs);

/* One side of a request: the entries of a descriptor list that its indices select. */
struct hp_selection {
    const struct hp_run *runs;
    uint64_t run_count;
    struct hp_indices indices;
};

enum hp_fault { HP_NO_FAULT, HP_BAD_LOCAL, HP_BAD_REMOTE, HP_UNEQUAL_LENGTHS, HP_NO_MEMORY };

struct hp_request {
    struct hp_selection sides[2]; /* local, remote */
    uint64_t count;
    uint64_t op;
    /* Results. */
    haul_xfer_t xfer;
    uint64_t bytes;
    uint64_t layers;   /* 0 if it became a list */
    uint64_t fault;    /* enum hp_fault */
    uint64_t position; /* of the indices that are at fault */
};

/* The run that holds an entry of the list, or NULL. */
static inline const struct hp_run *hp_run_of(const struct hp_selection *side, uint64_t index)
{
    uint64_t low = 0;
    uint64_t high = side->run_count;

    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        const struct hp_run *run = &side->runs[middle];

        if (index - run->first < run->count)
            return run;
        if (index < run->first)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

/* Finds out whether a request's indices, in rows of `pages`, are their first row plus a constant.
 */
struct hp_comparison {
    const struct hp_request *request;
    uint64_t pages;
    uint64_t first;      /* the entry at which the first piece begins */
    bool is_shared;      /* threads are at it */
    atomic_bool differs; /* the caller may set it too, to give up */
};

/* Compares a sample. If that repeats, it returns true, and threads may go on with the rest. */
bool hp_rows_begin(struct hp_comparison *comparison, const struct hp_request *request,
                   uint64_t pages);

/* Ends a comparison that has begun. Returns whether all rows repeat. */
bool hp_rows_end(struct hp_comparison *comparison);

/*
 * Prepares the request in the paged form, and stores xfer_prepare()'s status. Returns false if its
 * indices are not layers x pages.
 */
bool hp_prepare_paged(const struct haul_api *api, haul_peer_t peer, struct hp_request *request,
                      int *status);

/* Prepares the request, paged where it can be. Returns xfer_prepare()'s status, unless `fault` is
 * set. */
int hp_prepare_request(const struct haul_api *api, haul_peer_t peer, struct hp_request *request);

#endif
