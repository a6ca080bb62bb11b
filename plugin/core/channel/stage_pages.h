/*
 * A paged request names layers, pages and inner dimensions in place of ranges. It is used wherever
 * it is the shorter form.
 */
#ifndef HW_CHANNEL_STAGE_PAGES_H
#define HW_CHANNEL_STAGE_PAGES_H

#include "plugin/core/channel/stage_io.h"

/* The most whole blocks, or rows, in one request. */
#define HW_PAGES_MAX_BLOCKS (UINT64_C(1) << 21)

/* Returns whether the plan's batches may go as paged requests. */
bool hw_pages_suit(const struct hw_plan *plan);

/*
 * Returns the size of the batch as a paged request, counted in spans, or 0 if it is to go as
 * ranges.
 */
uint32_t hw_pages_size(const struct hw_batch *batch);

/*
 * Writes the paged request for the batch at that cursor. Returns the request's flags for this form.
 */
uint8_t hw_pages_put(struct hw_span *out, const struct hw_cursor *at);

/* A paged request at the target, as the local side of a plan. It points into the request. */
struct hw_pages {
    struct hw_plan plan;
    struct hw_rows rows;
    struct hw_array segs;
    struct hw_cursor cursor;
    const struct hw_span *layers; /* each one's base, and the id of its region as the length */
    struct hw_span cover;         /* what the pages take up of a layer, from its base */
};

/*
 * Parses and checks a request. The caller must still check each layer's cover against its region.
 * Returns HAUL_OK or an error.
 */
int hw_pages_get(struct hw_pages *pages, const struct hw_request *request,
                 const struct hw_span *in);

#endif
