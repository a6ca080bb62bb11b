/* The decoder, on any bytes, and the round trip of any bytes. Both sets of loops must agree. */
#include <stdlib.h>
#include <string.h>

#include "tcp_backend/coder/coder.h"
#include "test/fuzz/fuzz.h"

static struct coder_workspace workspace;
static uint8_t decoded[CODER_MAX_BLOCK];

static size_t decode(const uint8_t *coded, size_t size)
{
    static uint8_t again[CODER_MAX_BLOCK];
    size_t length = hw_coder_decode(hw_coder_fastest(), &workspace, coded, size, decoded);

    /* Nothing of an earlier block may show in this one. */
    memset(&workspace, (int)size, sizeof(workspace));
    if (hw_coder_decode(&hw_coder_portable, &workspace, coded, size, again) != length ||
        memcmp(decoded, again, length) != 0)
        abort();
    return length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    static uint8_t block[2 * CODER_MIN_BLOCK], coded[sizeof(block)];
    size_t whole = hw_min(CODER_MIN_BLOCK + length, sizeof(block));

    decode(data, length);
    for (size_t at = 0; at < whole; at++)
        block[at] = length ? data[at % length] : 0;

    size_t size = hw_coder_encode(hw_coder_fastest(), &workspace, &(struct iovec){block, whole},
                                  whole, coded);

    if (size && (decode(coded, size) != whole || memcmp(decoded, block, whole) != 0))
        abort();
    return 0;
}
