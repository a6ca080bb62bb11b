/* Codes a block. */
#include <string.h>

#include "plugin/base/wire.h"
#include "tcp_backend/coder/code.h"
#include "tcp_backend/coder/coder.h"

/* The bytes of a block that give each plane one group. */
#define ROW (CODER_PLANES * CODER_GROUP)

/* Deals the block's whole rows out to the planes, and leaves the bytes after them in `rest`. */
static void split(const struct coder_loops *loops, const struct iovec *pieces, size_t length,
                  uint8_t *const planes[CODER_PLANES], uint8_t rest[ROW])
{
    unsigned carry = 0;
    size_t held = 0;
    size_t at = 0;

    for (; length; pieces++) {
        const uint8_t *bytes = pieces->iov_base;
        size_t left = hw_min(pieces->iov_len, length);

        length -= left;
        for (size_t part; left; bytes += part, left -= part) {
            size_t rows = held ? 0 : left / ROW;

            part = rows ? rows * ROW : hw_min(left, ROW - held);
            if (rows) {
                carry = loops->split(bytes, rows, carry, planes, at);
                at += rows * CODER_GROUP;
                continue;
            }
            memcpy(rest + held, bytes, part);
            held = (held + part) % ROW;
            if (!held) {
                carry = loops->split(rest, 1, carry, planes, at);
                at += CODER_GROUP;
            }
        }
    }
    planes[0][0] |= (uint8_t)carry;
}

/* Returns the next `size` bytes of `out` to fill, or NULL if it has no room for them. */
static uint8_t *claim(struct hw_writer *out, size_t size)
{
    out->bad |= size > out->size - out->used;
    if (out->bad)
        return NULL;
    out->used += size;
    return out->data + out->used - size;
}

static void put_coded(const struct coder_loops *loops, const struct coder_code *code,
                      const uint8_t *bytes, size_t count, uint8_t *escapes, struct hw_writer *out)
{
    hw_put_int(out, code->level_count, 1);
    hw_put_int(out, code->low_bits, 1);

    uint8_t *packed = claim(out, count / CODER_GROUP * code->low_bits * CODER_WORD);

    if (packed && code->low_bits)
        loops->pack_low(bytes, count / CODER_GROUP, code->low_bits, packed);
    for (unsigned i = 0; i < code->level_count; i++, bytes = escapes) {
        const struct coder_level *level = &code->levels[i];
        size_t groups = hw_round_up(count, CODER_GROUP) / CODER_GROUP;

        /* The last group is filled up with a byte that does not escape. */
        memset(escapes + count, level->symbols[1], groups * CODER_GROUP - count);
        hw_put_int(out, level->width, 1);
        hw_put(out, level->symbols + 1, (1u << level->width) - 1);
        packed = claim(out, groups * level->width * CODER_WORD);
        if (!packed)
            return;
        count =
            loops->encode(level, (uint8_t)(0xff << code->low_bits), bytes, groups, packed, escapes);
    }
    hw_put(out, bytes, count);
}

/* A sample can mislead, so a plane that has not shrunk is stored as it is after all. */
static void put_plane(const struct coder_loops *loops, const struct coder_code *code,
                      const uint8_t *plane, size_t count, uint8_t *escapes, struct hw_writer *out)
{
    if (code->level_count && !out->bad) {
        struct hw_writer attempt =
            hw_writer_on(out->data + out->used, hw_min(count, out->size - out->used));

        put_coded(loops, code, plane, count, escapes, &attempt);
        if (!attempt.bad) {
            out->used += attempt.used;
            return;
        }
    }
    hw_put_int(out, 0, 1);
    hw_put(out, plane, count);
}

size_t hw_coder_encode(const struct coder_loops *loops, struct coder_workspace *workspace,
                       const struct iovec *pieces, size_t length, uint8_t *out)
{
    uint8_t *const planes[] = {workspace->planes[0], workspace->planes[1], workspace->planes[2],
                               workspace->planes[3]};
    struct hw_writer writer = hw_writer_on(out, length - length / 32);
    struct coder_code codes[CODER_PLANES];
    size_t count = length / ROW * CODER_GROUP;
    unsigned levels = 0;
    uint8_t rest[ROW];

    if (length < CODER_MIN_BLOCK)
        return 0;
    split(loops, pieces, length, planes, rest);
    for (size_t i = 0; i < CODER_PLANES; i++) {
        hw_coder_choose(planes[i], count, &codes[i]);
        levels += codes[i].level_count;
    }
    if (!levels)
        return 0;
    hw_put_int(&writer, length, 4);
    for (size_t i = 0; i < CODER_PLANES; i++)
        put_plane(loops, &codes[i], planes[i], count, workspace->escapes, &writer);
    hw_put(&writer, rest, length % ROW);
    return writer.bad ? 0 : writer.used;
}
