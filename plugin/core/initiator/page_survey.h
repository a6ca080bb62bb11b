/* One pass over a paged transfer's page numbers, which finds all that planning needs of them. */
#ifndef HW_INITIATOR_PAGE_SURVEY_H
#define HW_INITIATOR_PAGE_SURVEY_H

#include <stdint.h>

struct hw_page_stats {
    uint32_t lowest[2]; /* of the local and of the remote numbers */
    uint32_t highest[2];
    uint32_t joins; /* pages that follow their predecessor on both sides */
};

/* `count` is at least 1. */
struct hw_page_stats hw_scan_pages(const uint32_t *local, const uint32_t *remote, uint64_t count);

#endif
