/* Fills and checks a pool's bytes, in host or GPU memory. */
#ifndef INFO_CONTENT_H
#define INFO_CONTENT_H

#include "tools/common/pool.h"

#define ALL_RIGHT UINT64_MAX

/* Returns a seed whose pattern no memory holds yet. */
uint64_t content_seed(void);
/* Writes the seed's pattern to that range, which is whole words. */
void content_fill(const struct pool *pool, uint64_t offset, uint64_t bytes, uint64_t seed);
/* Returns how far into that range the first word is that is not the pattern's, or ALL_RIGHT. */
uint64_t content_compare(const struct pool *pool, uint64_t offset, uint64_t bytes, uint64_t seed);
/* Copies the start of one pool to the start of another of the same kind. */
void content_copy(const struct pool *to, const struct pool *from, uint64_t bytes);

#endif
