/* Copies runs of evenly spaced rows. */
#ifndef HW_COPY_STRIDED_H
#define HW_COPY_STRIDED_H

#include "plugin/base/copy.h"

/* `count` pieces like `first`, each one step further on both sides. */
struct hw_strided {
    struct hw_piece first;
    uint64_t count;
    uint64_t to_step;
    uint64_t from_step;
};

/* Copies every piece of each run, with the same ordering of stores as hw_copy(). */
void hw_copy_strided(const struct hw_strided *runs, size_t count, enum hw_copy_mode mode);

#endif
