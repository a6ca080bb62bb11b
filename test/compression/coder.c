/* The coder by itself: every block comes back as it was, and every instruction set agrees. */
#include "tcp_backend/coder/coder.h"
#include "test/compression/values.h"
#include "test/support/support.h"
#include "test/unit/stored.h"

#define MAX_PIECES 64

const bool t_loads_library_itself = true;

static struct coder_workspace workspace;
static uint8_t block[CODER_MAX_BLOCK];

/* Buffers are exactly as large as promised, so that a sanitizer sees an access beyond them. */
static uint8_t *copy_of(const uint8_t *bytes, size_t size)
{
    uint8_t *copy = malloc(size + !size);

    CHECK(copy);
    return memcpy(copy, bytes, size);
}

/* Decodes with both sets of loops. Returns the length, which is 0 if both refuse. */
static size_t decode(const uint8_t *bytes, size_t size, uint8_t out[CODER_MAX_BLOCK])
{
    static uint8_t again[CODER_MAX_BLOCK];
    uint8_t *coded = copy_of(bytes, size);
    size_t length = hw_coder_decode(hw_coder_fastest(), &workspace, coded, size, out);

    memset(&workspace, (int)size, sizeof(workspace));
    CHECK_EQ(hw_coder_decode(&hw_coder_portable, &workspace, coded, size, again), length);
    CHECK(!memcmp(out, again, length));
    free(coded);
    return length;
}

/* Codes `block` whole and cut into random pieces, and decodes it. Returns its coded size, or 0. */
static size_t round_trip(size_t length, uint8_t *coded, uint64_t *seed)
{
    static uint8_t decoded[CODER_MAX_BLOCK];
    struct iovec pieces[MAX_PIECES];
    size_t longest = (size_t)16 << t_random(seed) % 12;
    size_t count = 0;

    for (size_t at = 0; at < length; at += pieces[count++].iov_len) {
        size_t part =
            hw_min(count == MAX_PIECES - 1 ? length : t_random(seed) % longest, length - at);

        pieces[count] = (struct iovec){copy_of(block + at, part), part};
    }

    uint8_t *out = copy_of(block, length);
    size_t size = hw_coder_encode(hw_coder_fastest(), &workspace, pieces, length, out);

    CHECK_EQ(hw_coder_encode(&hw_coder_portable, &workspace, &(struct iovec){block, length}, length,
                             coded),
             size);
    CHECK(size <= length - length / 32 && !memcmp(out, coded, size));
    if (size) {
        CHECK_EQ(decode(coded, size, decoded), length);
        CHECK(!memcmp(decoded, block, length));
    }
    while (count)
        free(pieces[--count].iov_base);
    free(out);
    return size;
}

T_CASE(any_block_comes_back)
{
    uint8_t *coded = t_alloc(CODER_MAX_BLOCK);
    size_t rounds = t_scaled(1200), shrunk = 0;

    for (uint64_t round = 0; round < rounds; round++) {
        uint64_t seed = t_config.seed << 32 | round;
        size_t length = round % 16 ? 1 + t_random(&seed) % (CODER_MAX_BLOCK >> round % 4)
                                   : CODER_MAX_BLOCK - round / 16 % 2;

        t_context("round %" PRIu64 ", %zu bytes", round, length);
        values_mix(block, length, (size_t)256 << t_random(&seed) % 14, &seed);
        shrunk += round_trip(length, coded, &seed) != 0;
    }
    CHECK(shrunk >= rounds / 3);
}

T_CASE(each_format_shrinks_at_each_alignment)
{
    /* An exponent has about 2.55 bits of entropy here. */
    static const double most_bits[] = {[VALUES_BF16] = 10.75,
                                       [VALUES_FP16] = 13.75,
                                       [VALUES_FP32] = 26.8,
                                       [VALUES_E4M3] = 6.75,
                                       [VALUES_E5M2] = 5.75};
    static const double bytes[] = {2, 2, 4, 1, 1};
    uint8_t *coded = t_alloc(CODER_MAX_BLOCK);
    uint64_t seed = t_config.seed;

    for (enum values_kind kind = 0; kind < T_COUNT(most_bits); kind++) {
        for (size_t skew = 0; skew < 4; skew++) {
            values_fill(block + skew, sizeof(block) - skew, kind, 0, &seed);

            size_t size = round_trip(sizeof(block), coded, &seed);
            double bits = 8 * bytes[kind] * (double)size / sizeof(block);

            CHECK_THAT(size && bits < most_bits[kind], "format %d from byte %zu takes %.2f bits",
                       kind, skew, bits);
        }
    }
    values_fill(block, sizeof(block), VALUES_RANDOM, 0, &seed);
    CHECK_EQ(round_trip(sizeof(block), coded, &seed), 0);
}

/* A coder that matched earlier bytes would let an eavesdropper test guesses at a secret. */
T_CASE(a_repeated_string_is_no_shorter)
{
    uint8_t *coded = t_alloc(CODER_MAX_BLOCK);
    uint64_t seed = t_config.seed;

    values_fill(block, sizeof(block) / 2, VALUES_RANDOM, 0, &seed);
    memcpy(block + sizeof(block) / 2, block, sizeof(block) / 2);
    CHECK_EQ(round_trip(sizeof(block), coded, &seed), 0);
}

T_CASE(a_misleading_sample_costs_only_its_plane)
{
    uint8_t *coded = t_alloc(CODER_MAX_BLOCK);
    uint64_t seed = t_config.seed;

    /* The sample sees every 33rd group of four bytes. Its first mantissa becomes 0. */
    values_fill(block, sizeof(block), VALUES_BF16, 0, &seed);
    for (size_t at = 0; at < sizeof(block); at += 33 * CODER_PLANES)
        block[at] &= 0x80;
    CHECK_THAT(round_trip(sizeof(block), coded, &seed) - 1 < sizeof(block) * 7 / 10, "it grew");
}

T_CASE(damaged_blocks_are_refused_or_stay_in_bounds)
{
    uint8_t *coded = t_alloc(CODER_MAX_BLOCK + 1), *out = t_alloc(CODER_MAX_BLOCK);
    uint64_t seed = t_config.seed;

    for (enum values_kind kind = 0; kind <= VALUES_ZEROS; kind++) {
        values_fill(block, 2051, kind, 4, &seed);

        size_t size = round_trip(2051, coded, &seed);

        CHECK(size && !decode(coded, size + 1, out));
        for (size_t at = t_config.seed % t_config.scale; at < size; at += t_config.scale) {
            uint8_t flip = (uint8_t)(1u << t_random(&seed) % 8);

            t_context("format %d, byte %zu", kind, at);
            CHECK_EQ(decode(coded, at, out), 0);
            coded[at] ^= flip;
            CHECK(decode(coded, size, out) <= CODER_MAX_BLOCK);
            coded[at] ^= flip;
        }
    }
}

T_CASE(the_stored_block_decodes)
{
    const struct stored coded = stored("coder", "block");

    check_same_bytes(block, decode(coded.bytes, coded.length, block), "coder", "contents");
}
