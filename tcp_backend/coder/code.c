/* Chooses a plane's code: counts a sample of its bytes, and tries a few sets of widths on them. */
#include "tcp_backend/coder/code.h"

#define SAMPLES 512
/* No shape has more codes. */
#define MAX_RANKS 32
/* Exponents of 8 bits take fewer values than this, and bytes with mantissa bits take more. */
#define FEW_SYMBOLS 24

/* The widths of a code's levels, in the order in which they win a tie. */
static const uint8_t shapes[][CODER_MAX_LEVELS] = {
    {2, 2, 3}, {2, 2, 2, 3}, {2, 3, 3}, {3, 2, 3}, {3, 4}, {4, 4}, {1, 2, 2, 3}, {1, 3, 3}, {1},
};

struct sample {
    unsigned size;
    uint16_t counts[256];
};

/* The commonest symbols first, each as its count times 256 plus its value. */
struct ranking {
    unsigned count;
    uint32_t entries[MAX_RANKS + 1];
};

static void add_rank(struct ranking *ranking, uint32_t entry)
{
    unsigned at = ranking->count;

    for (; at && ranking->entries[at - 1] < entry; at--)
        ranking->entries[at] = ranking->entries[at - 1];
    ranking->entries[at] = entry;
    ranking->count += ranking->count < MAX_RANKS;
}

/* Goes downwards, as exponents get rarer that way, so that few entries have to move. */
static void rank(const struct sample *sample, unsigned low_bits, struct ranking *ranking)
{
    ranking->count = 0;
    for (unsigned end = 256; end; end -= 1u << low_bits) {
        unsigned symbol = end - (1u << low_bits);
        uint32_t count = 0;

        for (unsigned byte = symbol; byte < end; byte++)
            count += sample->counts[byte];
        if (count)
            add_rank(ranking, count << 8 | symbol);
    }
}

/* Returns the bits that the levels and the last escapes of a sample of `size` bytes take. */
static unsigned bits_with(const uint8_t *shape, const struct ranking *ranking, unsigned size)
{
    unsigned bits = 0;
    unsigned next = 0;

    for (unsigned level = 0; level < CODER_MAX_LEVELS && shape[level]; level++) {
        unsigned end = (unsigned)hw_min(next + (1u << shape[level]) - 1, ranking->count);

        bits += size * shape[level];
        for (; next < end; next++)
            size -= ranking->entries[next] >> 8;
    }
    return bits + 8 * size;
}

/* Codes to spare go to the next smaller exponents, which the sample is the likeliest to miss. */
static void fill_levels(const uint8_t *shape, const struct ranking *ranking,
                        struct coder_code *code)
{
    uint8_t smallest = UINT8_MAX;
    unsigned next = 0;

    for (unsigned i = 0; i < CODER_MAX_LEVELS && shape[i]; code->level_count = ++i) {
        struct coder_level *level = &code->levels[i];

        *level = (struct coder_level){shape[i]};
        for (unsigned at = 1; at < 1u << level->width; at++, next++) {
            level->symbols[at] =
                (uint8_t)(next < ranking->count ? ranking->entries[next]
                                                : smallest - (1u << code->low_bits));
            smallest = (uint8_t)hw_min(smallest, level->symbols[at]);
        }
    }
}

/* Replaces the code if one with so many low bits takes less than `*least` bits for the sample. */
static void try_low_bits(const struct sample *sample, unsigned low_bits, unsigned *least,
                         struct coder_code *code)
{
    const uint8_t *best = NULL;
    struct ranking ranking;

    rank(sample, low_bits, &ranking);
    for (size_t i = 0; i < HW_COUNT(shapes); i++) {
        unsigned bits = low_bits * sample->size + bits_with(shapes[i], &ranking, sample->size);

        if (bits < *least) {
            *least = bits;
            best = shapes[i];
        }
    }
    if (!best)
        return;
    code->low_bits = low_bits;
    fill_levels(best, &ranking, code);
}

void hw_coder_choose(const uint8_t *plane, size_t count, struct coder_code *code)
{
    struct sample sample = {0};
    unsigned squares = 0;
    unsigned symbols = 0;

    /* An odd step visits all channels of a tensor whose rows are a power of two long. */
    for (size_t at = 0, step = count / SAMPLES | 1; at < count; at += step, sample.size++)
        sample.counts[plane[at]]++;
    for (size_t byte = 0; byte < HW_COUNT(sample.counts); byte++) {
        squares += (unsigned)sample.counts[byte] * sample.counts[byte];
        symbols += sample.counts[byte] != 0;
    }

    /* Two bytes of the sample are equal once in so many pairs: 256 if they are random. */
    unsigned variety = sample.size * sample.size / (squares - sample.size + 1);
    unsigned least = sample.size * 31 / 4;

    code->level_count = code->low_bits = 0;
    if (variety < FEW_SYMBOLS)
        try_low_bits(&sample, 0, &least, code);
    if (variety < 160 && symbols > FEW_SYMBOLS) {
        try_low_bits(&sample, 3, &least, code); /* fp16, and fp8 with 5 bits of exponent */
        try_low_bits(&sample, 4, &least, code); /* fp8 with 4 */
    }
}
