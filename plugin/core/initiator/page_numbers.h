/*
 * Fetches a paged transfer's page numbers, and finds in one pass all that planning needs of them.
 */
#ifndef HW_INITIATOR_PAGE_NUMBERS_H
#define HW_INITIATOR_PAGE_NUMBERS_H

#include <stdint.h>

struct hw_page_stats {
    uint32_t lowest[2]; /* of the local and of the remote numbers */
    uint32_t highest[2];
    uint32_t joins; /* pages that follow their predecessor on both sides */
};

/*
 * Copies `count` page numbers from host or GPU memory, or for NULL `pages` stores 0, 1, 2 and so
 * on. It waits for the GPU's copy. Returns HAUL_OK or an error.
 */
int hw_fetch_pages(uint32_t *out, const uint32_t *pages, uint64_t count);

/* Returns the statistics of `count` pairs of page numbers. `count` is at least 1. */
struct hw_page_stats hw_scan_pages(const uint32_t *local, const uint32_t *remote, uint64_t count);

#endif
