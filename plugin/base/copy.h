/* Copies lists of scattered pieces with the widest vectors that the CPU has. */
#ifndef HW_COPY_H
#define HW_COPY_H

#include <stddef.h>
#include <stdint.h>

struct hw_piece {
    uint64_t to;
    uint64_t from;
    uint64_t length;
};

enum hw_copy_mode {
    HW_COPY_CACHED,    /* the destination is read again soon */
    HW_COPY_STREAMING, /* it is part of far more than the cache holds: store past the cache */
};

/*
 * Copies all pieces. Its stores, streaming ones too, are ordered before whatever the caller stores
 * next.
 */
void hw_copy(const struct hw_piece *pieces, size_t count, enum hw_copy_mode mode);

/* Copies all pieces with memmove(). hw_copy() falls back to it on a CPU without AVX2. */
void hw_copy_portable(const struct hw_piece *pieces, size_t count);

/* Returns the mode for the final destination of a transfer of that many bytes. */
static inline enum hw_copy_mode hw_copy_mode_for(uint64_t bytes)
{
    return bytes >= (8u << 20) ? HW_COPY_STREAMING : HW_COPY_CACHED;
}

#endif
