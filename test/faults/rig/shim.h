/*
 * Watches and fails the allocations of libhaulway.so: heap, mappings and threads. It rewrites the
 * library's own import table, so the test, UCX and a sanitizer's allocator are left as they are.
 */
#ifndef RIG_SHIM_H
#define RIG_SHIM_H

#include <stdbool.h>
#include <stddef.h>

/* Call it before any agent exists. */
void shim_install(void);
/* Fails the allocation that follows this many good ones; with `all`, every later one too. */
void shim_fail_after(long count, bool all);
/* Stops failing. True if it had failed one. */
bool shim_relent(void);
/* The bytes asked for since the last call. */
size_t shim_asked(void);

#endif
