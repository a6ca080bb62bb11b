/*
 * The loops over page numbers and descriptors that would be too slow in Python. They run without
 * the GIL, and use nothing of the library but its public header.
 *
 * An array of indices has entries of `width` bytes: 4 for int32, or 8 for int64.
 */
#ifndef PYTHON_INDICES_H
#define PYTHON_INDICES_H

#include <stdbool.h>

#include <haulway.h>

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

/* The position of the first page number that is not from 0 to `last`, or -1. */
int hp_check_pages(const void *values, int count, int width, int last);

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

/* Whether the indices of both sides, in rows of `pages`, are their first row plus a constant. */
bool hp_rows_repeat(const struct hp_request *request, uint64_t pages);

/*
 * Fills in the paged fields of `params` if the request's indices are layers x pages. Returns the
 * memory that those fields point into, to be freed, or NULL if the request has no such form.
 */
void *hp_describe_paged(const struct hp_request *request, struct haul_xfer_params *params);

/* Prepares the request, paged where it can be. Returns xfer_prepare()'s status, unless `fault` is
 * set. */
int hp_prepare_request(const struct haul_api *api, haul_peer_t peer, struct hp_request *request);

#endif
