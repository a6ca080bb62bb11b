/* Which N of a pool's 2N slots a transfer uses, and what every byte of the pool should hold. */
#ifndef BENCH_LAYOUT_H
#define BENCH_LAYOUT_H

#include "tools/common/pool.h"

/* Every layer uses the same pages. A list is one layer. */
struct layout {
    uint64_t layers;
    uint64_t pages; /* in use in a layer, which has twice as many slots */
    uint64_t bytes;
    uint32_t *slot_of_page;
    uint32_t *page_of_slot; /* the page's number plus one; 0 for an unused slot */
};

/* Makes a layout. Equal arguments give an equal layout in every process. */
struct layout layout_open(uint64_t blocks, uint64_t bytes, uint64_t layers, uint64_t seed);
/* Frees the layout's tables. */
void layout_close(struct layout *layout);

/* Returns where a layer starts in the pool. */
static inline uint64_t layer_offset(const struct layout *layout, uint64_t layer)
{
    return layer * 2 * layout->pages * layout->bytes;
}

/* Returns where one page of a layer starts in the pool. */
static inline uint64_t block_offset(const struct layout *layout, uint64_t layer, uint64_t page)
{
    return layer_offset(layout, layer) + layout->slot_of_page[page] * layout->bytes;
}

/* The slots, and a margin behind them that is checked like an unused slot. */
static inline uint64_t layout_size(const struct layout *layout)
{
    return (layer_offset(layout, layout->layers) + 127) / 64 * 64;
}

enum content {
    CONTENT_BLANK,  /* a destination before any transfer */
    CONTENT_FIRST,  /* a source while rounds are timed */
    CONTENT_SECOND, /* a source for the checked round: every byte of its blocks differs */
    CONTENT_MOVED   /* a destination after that round */
};

/* Writes that content into the whole pool. */
void content_fill(const struct pool *pool, const struct layout *layout, enum content content);
/* Counts the bytes of the whole pool that differ from CONTENT_MOVED. */
uint64_t content_check(const struct pool *pool, const struct layout *layout);

/* Bytes [position, position + length) of an endless stream, each xored with `flip`. */
void pattern(void *buffer, uint64_t position, uint64_t length, uint8_t flip);
/* Returns in how many bytes `a` and `b` differ. */
uint64_t count_differences(const void *a, const void *b, uint64_t length);

#endif
