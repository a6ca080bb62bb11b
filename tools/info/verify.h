/* The steps of a check that look for wrong bytes. Each returns whether it has passed. */
#ifndef INFO_VERIFY_H
#define INFO_VERIFY_H

#include "tools/info/way.h"

/* Returns how many bytes the steps should move, so that a slow path is quick too; 0 on failure. */
uint64_t verify_span(struct way *way);
/* Writes and reads. Each end makes its own bytes, and checks those that it gets. */
bool verify_bytes(struct way *way, uint64_t span);
/* A kernel or a CPU that is waiting at the target must see the bytes with the signal or message. */
bool verify_ordering(struct way *way, uint64_t span);
/* Writes and reads while a kernel fills the GPU of each end that has one. */
bool verify_busy(struct way *way, uint64_t span);
/* No byte may land once a lease is revoked, or a region deregistered, under running writes. */
bool verify_revocation(struct way *way, uint64_t span);

#endif
