/*
 * Fetches a paged transfer's page numbers, and finds in one pass all that planning needs of them.
 */
#ifndef HW_INITIATOR_PAGE_NUMBERS_H
#define HW_INITIATOR_PAGE_NUMBERS_H

#include <stdint.h>

#include "plugin/base/parallel.h"

struct hw_page_stats {
    uint32_t lowest[2]; /* of the local and of the remote numbers */
    uint32_t highest[2];
    uint32_t joins; /* pages that follow their predecessor on both sides */
};

/*
 * Copies both sides' `count` page numbers to `out`, the local ones first, and finds their
 * statistics. `count` is at least 1. Unless `on_host` is set, a side may be in GPU memory, whose
 * copy it waits for, or be NULL for 0, 1, 2 and so on. Returns HAUL_OK or an error.
 */
int hw_take_pages(struct hw_parallel *threads, uint32_t *out, const uint32_t *const sides[2],
                  uint64_t count, bool on_host, struct hw_page_stats *stats);

#endif
