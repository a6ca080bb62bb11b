/* The CPU's inner loop: it loads words of one row and one group, casts, sums and compares them. */
#ifndef HW_WEIGHTS_SCAN_H
#define HW_WEIGHTS_SCAN_H

#include "plugin/weights/format.h"

struct hw_scan {
    const struct hw_box *box;
    const char *tensor;
    const char *copy;     /* what to compare with, or NULL to sum only */
    const uint32_t *keys; /* one for each word, and one more that may be loaded */
    uint32_t count;       /* at most HW_GROUP */
    /* Filled in only with a copy: the words, and the indexes of those that differ. */
    _Alignas(32) uint16_t words[HW_GROUP];
    uint32_t change_count;
    uint8_t changed[HW_GROUP + 4]; /* with room for a few that are written and not counted */
};

/* Returns the sum of the words times their keys. */
typedef uint64_t (*hw_scan_fn)(struct hw_scan *scan);

/* The fastest function that this CPU has for such a box. */
hw_scan_fn hw_scan_for(const struct hw_box *box);

#endif
