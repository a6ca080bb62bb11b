/*
 * Lossless coding of floating-point values, in blocks that stand alone.
 *
 * Only a value's exponent is predictable. So a block is rotated by one bit, which puts the exponent
 * of bf16, fp16, fp32 and fp8 values at the top of a byte, and is then dealt out to four planes,
 * byte by byte. Whatever the values' width and alignment, the exponents end up in planes of their
 * own. Each plane is stored as it is, or in a code that gives its commonest bytes the fewest bits.
 * No byte refers to another, so a repeated string is no shorter than a new one.
 *
 * docs/formats.md has the layout. Any thread may call these, each with a workspace of its own.
 */
#ifndef TCP_CODER_H
#define TCP_CODER_H

#include <sys/uio.h>

#include "tcp_backend/coder/loops.h"

#define CODER_MAX_BLOCK (64 * HW_KIB)
/* A shorter block would not repay its tables. */
#define CODER_MIN_BLOCK (2 * HW_KIB)
/* The loops read and write a little past a plane's end. */
#define CODER_PLANE_ROOM (CODER_MAX_BLOCK / CODER_PLANES + 2 * HW_CACHE_LINE)

/* Memory for one call. It needs no initial value, and carries nothing to the next call. */
struct coder_workspace {
    uint8_t planes[CODER_PLANES][CODER_PLANE_ROOM];
    uint8_t escapes[CODER_PLANE_ROOM];
};

/*
 * Codes the first `length` bytes of `pieces`, at most CODER_MAX_BLOCK, to `out`, which has room for
 * as many. Returns the coded size, or 0 if that would not save a 32nd.
 */
size_t hw_coder_encode(const struct coder_loops *loops, struct coder_workspace *workspace,
                       const struct iovec *pieces, size_t length, uint8_t *out);
/*
 * Decodes the `size` bytes at `coded`, which may be any bytes, to `out`, which has room for
 * CODER_MAX_BLOCK. Returns the block's length, or 0 if they are malformed.
 */
size_t hw_coder_decode(const struct coder_loops *loops, struct coder_workspace *workspace,
                       const uint8_t *coded, size_t size, uint8_t *out);

#endif
