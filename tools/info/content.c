/* Writes and compares the pattern. GPU memory goes through a buffer in host memory. */
#include "tools/info/content.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "tools/common/tool.h"
#include "tools/info/pattern.h"

#define WORD sizeof(uint64_t)

static uint64_t buffer[(1 << 20) / WORD];

uint64_t content_seed(void)
{
    uint64_t seed;

    if (getrandom(&seed, sizeof(seed), 0) != sizeof(seed))
        die("cannot get random bytes: %s", strerror(errno));
    return seed;
}

static uint64_t piece_of(uint64_t left)
{
    return left < sizeof(buffer) ? left : sizeof(buffer);
}

void content_fill(const struct pool *pool, uint64_t offset, uint64_t bytes, uint64_t seed)
{
    for (uint64_t done = 0; done < bytes; done += sizeof(buffer)) {
        char *place = pool->base + offset + done;
        uint64_t *words = on_gpu(pool->memory) ? buffer : (uint64_t *)place;
        uint64_t piece = piece_of(bytes - done);

        for (uint64_t i = 0; i < piece / WORD; i++)
            words[i] = pattern_word(seed, done / WORD + i);
        if (words == buffer)
            cuda_copy(pool->gpu, place, buffer, piece);
    }
}

uint64_t content_compare(const struct pool *pool, uint64_t offset, uint64_t bytes, uint64_t seed)
{
    for (uint64_t done = 0; done < bytes; done += sizeof(buffer)) {
        const char *place = pool->base + offset + done;
        const uint64_t *words = on_gpu(pool->memory) ? buffer : (const uint64_t *)place;
        uint64_t piece = piece_of(bytes - done);

        if (words == buffer)
            cuda_copy(pool->gpu, buffer, place, piece);
        for (uint64_t i = 0; i < piece / WORD; i++)
            if (words[i] != pattern_word(seed, done / WORD + i))
                return done + i * WORD;
    }
    return ALL_RIGHT;
}

void content_copy(const struct pool *to, const struct pool *from, uint64_t bytes)
{
    if (on_gpu(to->memory))
        cuda_copy(to->gpu, to->base, from->base, bytes);
    else
        memcpy(to->base, from->base, bytes);
}
