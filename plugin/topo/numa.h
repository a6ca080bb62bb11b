/* NUMA placement through libnuma, which is loaded on first use. */
#ifndef HW_NUMA_H
#define HW_NUMA_H

#include <stddef.h>

/* Makes untouched pages of the page-aligned range prefer `node`. */
int hw_numa_place(void *address, size_t length, int node);
/* The node of the page at `address`, or -1 if that cannot be told. */
int hw_numa_node_of(const void *address);

#endif
