/* NUMA placement through libnuma, which is loaded on first use. */
#ifndef HW_NUMA_H
#define HW_NUMA_H

#include <stddef.h>

/*
 * Makes the untouched pages of a page-aligned range prefer NUMA node `node`. Thread-safe. Returns a
 * status.
 */
int hw_numa_place(void *address, size_t length, int node);

/* Returns the NUMA node of the page at `address`, or -1 if it is unknown. Thread-safe. */
int hw_numa_node_of(const void *address);

#endif
