/* Checks and decodes a block. */

#include "plugin/base/wire.h"
#include "tcp_backend/coder/code.h"
#include "tcp_backend/coder/coder.h"

/* A level as it lies in the block. */
struct packed_level {
    struct coder_level level;
    const uint8_t *packed;
    size_t groups;
};

/* Reads the level of `*count` bytes, and stores how many escape from it. False if malformed. */
static bool get_level(const struct coder_loops *loops, struct hw_reader *in, size_t *count,
                      struct packed_level *out)
{
    unsigned width = (unsigned)hw_get_int(in, 1);

    if (!width || width > CODER_MAX_WIDTH)
        return false;
    *out = (struct packed_level){{width}, .groups = hw_round_up(*count, CODER_GROUP) / CODER_GROUP};
    hw_get(in, out->level.symbols + 1, (1u << width) - 1);
    out->packed = hw_take(in, out->groups * width * CODER_WORD);
    if (in->bad)
        return false;
    *count = loops->count_escapes(out->packed, out->groups, width);
    return true;
}

/* Returns the plane's bytes, which lie in the block or in `own`, or NULL if it is malformed. */
static const uint8_t *get_plane(const struct coder_loops *loops, struct hw_reader *in,
                                size_t groups, uint8_t *own, uint8_t *spare)
{
    struct packed_level levels[CODER_MAX_LEVELS];
    size_t level_count = hw_get_int(in, 1);
    size_t count = groups * CODER_GROUP;

    if (!level_count)
        return hw_take(in, count);

    unsigned low_bits = (unsigned)hw_get_int(in, 1);
    const uint8_t *low = hw_take(in, groups * low_bits * CODER_WORD);

    if (level_count > CODER_MAX_LEVELS || low_bits > CODER_MAX_WIDTH)
        return NULL;
    for (size_t i = 0; i < level_count; i++)
        if (!get_level(loops, in, &count, &levels[i]))
            return NULL;

    /* Each level's bytes are the escapes of the one before it. The first level's end up in `own`.
     */
    uint8_t *const bytes[] = {own, spare};

    hw_get(in, bytes[level_count % 2], count);
    if (in->bad)
        return NULL;
    for (size_t i = level_count; i--;)
        loops->decode(&levels[i].level, levels[i].packed, levels[i].groups, bytes[(i + 1) % 2],
                      bytes[i % 2]);
    if (low_bits)
        loops->unpack_low(low, groups, low_bits, own);
    return own;
}

size_t hw_coder_decode(const struct coder_loops *loops, struct coder_workspace *workspace,
                       const uint8_t *coded, size_t size, uint8_t *out)
{
    struct hw_reader in = hw_reader_on(coded, size);
    const uint8_t *planes[CODER_PLANES];
    size_t length = hw_get_int(&in, 4);
    size_t groups = length / (CODER_PLANES * CODER_GROUP);
    size_t whole = groups * CODER_PLANES * CODER_GROUP;

    if (!groups || length > CODER_MAX_BLOCK)
        return 0;
    for (size_t i = 0; i < CODER_PLANES; i++) {
        planes[i] = get_plane(loops, &in, groups, workspace->planes[i], workspace->escapes);
        if (!planes[i])
            return 0;
    }
    hw_get(&in, out + whole, length - whole);
    if (in.bad || in.left)
        return 0;
    loops->merge(planes, groups, out);
    out[whole - 1] = (uint8_t)((out[whole - 1] & 0x7f) | planes[0][0] << 7);
    return length;
}
