/*
 * The inner dimensions of a paged transfer. They cut each page's block into rows of one length,
 * which lie apart on at least one side.
 */
#ifndef HW_ROWS_H
#define HW_ROWS_H

#include <stdbool.h>

#include "plugin/include/haulway.h"

/* Within these, a row's number fits 32 bits on a GPU, and no batch's count of bytes overflows. */
#define HW_MAX_ROWS (UINT64_C(1) << 31)
#define HW_MAX_BLOCK_LENGTH (UINT64_C(1) << 40)

/* A block's bytes are counted row after row, with the last dimension's index running fastest. */
struct hw_rows {
    uint64_t length; /* of each row */
    uint32_t dim_count;
    struct haul_dim dims[HAUL_MAX_DIMS];
};

/* Returns the bytes in all rows of a block, or 0 if there are none or they exceed the limits. */
static inline uint64_t hw_rows_bytes(const struct hw_rows *rows)
{
    uint64_t count = 1;
    uint64_t bytes;

    for (uint32_t d = 0; d < rows->dim_count; d++)
        if (__builtin_mul_overflow(count, rows->dims[d].count, &count))
            return 0;
    if (count > HW_MAX_ROWS || __builtin_mul_overflow(count, rows->length, &bytes))
        return 0;
    return bytes <= HW_MAX_BLOCK_LENGTH ? bytes : 0;
}

/*
 * Stores the distance from a block's start to the end of its last row, on the local or the remote
 * side. Returns false if that overflows.
 */
static inline bool hw_rows_span(const struct hw_rows *rows, bool remote, uint64_t *span)
{
    *span = rows->length;
    for (const struct haul_dim *dim = rows->dims; dim < rows->dims + rows->dim_count; dim++) {
        uint64_t last;

        if (__builtin_mul_overflow(dim->count - 1, remote ? dim->remote_stride : dim->local_stride,
                                   &last) ||
            __builtin_add_overflow(*span, last, span))
            return false;
    }
    return true;
}

/* Makes the remote side a buffer that holds the rows without gaps, as a staged payload does. */
static inline void hw_rows_pack_remote(struct hw_rows *rows)
{
    uint64_t stride = rows->length;

    for (uint32_t d = rows->dim_count; d--;) {
        rows->dims[d].remote_stride = stride;
        stride *= rows->dims[d].count;
    }
}

#endif
