/* Fills pools and checks them. A byte's value tells its block and its place in that block. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "bench/tool/layout.h"
#include "tools/common/tool.h"

/* What unused slots hold. The two differ, so that copying an unused slot shows too. */
#define UNUSED_SOURCE 0x5a
#define UNUSED_DESTINATION 0xc3

static uint64_t stream_word(uint64_t index)
{
    uint64_t word = (index + 1) * UINT64_C(0x9e3779b97f4a7c15);

    return word ^ word >> 32;
}

static uint8_t stream_byte(uint64_t position)
{
    return stream_word(position / 8) >> position % 8 * 8;
}

void pattern(void *buffer, uint64_t position, uint64_t length, uint8_t flip)
{
    uint64_t end = position + length, flips = flip * UINT64_C(0x0101010101010101);
    uint8_t *to = buffer;

    for (; position < end && position % 8; position++)
        *to++ = stream_byte(position) ^ flip;
    for (uint64_t index = position / 8; index < end / 8; index++, position += 8, to += 8) {
        uint64_t word = htole64(stream_word(index) ^ flips);

        memcpy(to, &word, sizeof(word));
    }
    for (; position < end; position++)
        *to++ = stream_byte(position) ^ flip;
}

uint64_t count_differences(const void *a, const void *b, uint64_t length)
{
    uint64_t count = 0;

    if (memcmp(a, b, length) == 0)
        return 0;
    for (uint64_t i = 0; i < length; i++)
        count += ((const uint8_t *)a)[i] != ((const uint8_t *)b)[i];
    return count;
}

/* Writes what [offset, offset + length) of a pool holds. */
static void render(char *to, const struct layout *layout, enum content content, uint64_t offset,
                   uint64_t length)
{
    bool source = content == CONTENT_FIRST || content == CONTENT_SECOND;
    uint64_t slots = 2 * layout->pages, within = offset % layout->bytes;
    uint64_t layer = offset / layout->bytes / slots, slot = offset / layout->bytes % slots;

    if (content == CONTENT_BLANK) {
        memset(to, UNUSED_DESTINATION, length);
        return;
    }
    while (length) {
        uint64_t part = layout->bytes - within < length ? layout->bytes - within : length;
        uint32_t page = layer < layout->layers ? layout->page_of_slot[slot] : 0;

        if (page)
            pattern(to, (layer * layout->pages + page - 1) * layout->bytes + within, part,
                    content == CONTENT_FIRST ? 0xff : 0);
        else
            memset(to, source ? UNUSED_SOURCE : UNUSED_DESTINATION, part);
        to += part;
        length -= part;
        within = 0;
        if (++slot == slots) {
            slot = 0;
            layer++;
        }
    }
}

/*
 * A buffer for filling or checking a pool in parts. It is small enough for the cache, or for a GPU
 * large enough to hide the cost of a call.
 */
static struct pool open_window(const struct pool *pool)
{
    return on_gpu(pool->memory) ? pool_open(MEMORY_PINNED, pool->gpu, 4 << 20)
                                : pool_open(MEMORY_HOST, 0, 128 << 10);
}

void content_fill(const struct pool *pool, const struct layout *layout, enum content content)
{
    uint64_t size = layout_size(layout);

    if (!on_gpu(pool->memory)) {
        render(pool->base, layout, content, 0, size);
        return;
    }
    struct pool window = open_window(pool);

    for (uint64_t offset = 0; offset < size; offset += window.size) {
        uint64_t length = size - offset < window.size ? size - offset : window.size;

        render(window.base, layout, content, offset, length);
        cuda_copy(pool->gpu, pool->base + offset, window.base, length);
    }
    pool_close(&window);
}

uint64_t content_check(const struct pool *pool, const struct layout *layout)
{
    struct pool window = open_window(pool);
    char *expected = allocate(window.size, 1);
    uint64_t size = layout_size(layout), bad = 0;

    for (uint64_t offset = 0; offset < size; offset += window.size) {
        uint64_t length = size - offset < window.size ? size - offset : window.size;
        const char *found = pool->base + offset;

        if (on_gpu(pool->memory)) {
            cuda_copy(pool->gpu, window.base, found, length);
            found = window.base;
        }
        render(expected, layout, CONTENT_MOVED, offset, length);
        bad += count_differences(found, expected, length);
    }
    free(expected);
    pool_close(&window);
    return bad;
}
