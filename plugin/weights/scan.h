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
    /* Filled in only with a copy: the words, and a bit for each that differs. */
    _Alignas(32) uint16_t words[HW_GROUP];
    uint64_t differs[HW_GROUP / 64];
};

/* Returns the sum of the words times their keys. */
typedef uint64_t (*hw_scan_fn)(struct hw_scan *scan);

/* The fastest function that this CPU has for such a box. */
hw_scan_fn hw_scan_for(const struct hw_box *box);

#endif
