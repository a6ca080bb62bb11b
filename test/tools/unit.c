/* The parts of the tools that the scripts cannot reach: the byte check, medians and JSON. */
#include <stdlib.h>
#include <string.h>

#include "bench/tool/layout.h"
#include "bench/tool/measure.h"

#define CHECK(condition) ((condition) ? (void)0 : die("line %d: %s", __LINE__, #condition))

struct side {
    struct layout layout;
    struct pool pool;
};

static struct side open_side(struct shape shape, uint64_t layers, uint64_t seed)
{
    struct side side = {layout_open(shape.blocks, shape.bytes, layers, seed)};

    side.pool = pool_open(MEMORY_HOST, 0, layout_size(&side.layout));
    return side;
}

static char *block(const struct side *side, uint64_t index)
{
    return side->pool.base +
           block_offset(&side->layout, index / side->layout.pages, index % side->layout.pages);
}

static uint64_t move_and_check(struct side *to, struct side *from, enum content content)
{
    content_fill(&from->pool, &from->layout, content);
    for (uint64_t i = 0; i < from->layout.layers * from->layout.pages; i++)
        memcpy(block(to, i), block(from, i), from->layout.bytes);
    return content_check(&to->pool, &to->layout);
}

static void test_check(struct shape shape, uint64_t layers)
{
    struct side from = open_side(shape, layers, 1), to = open_side(shape, layers, 2);

    content_fill(&to.pool, &to.layout, CONTENT_BLANK);
    /* What the timed rounds left behind passes for no byte of the checked round. */
    CHECK(move_and_check(&to, &from, CONTENT_FIRST) == shape.blocks * shape.bytes);
    CHECK(move_and_check(&to, &from, CONTENT_SECOND) == 0);

    memcpy(block(&to, 0), block(&from, 1), shape.bytes);
    CHECK(content_check(&to.pool, &to.layout) > shape.bytes / 2);
    memcpy(block(&to, 0), block(&from, 0), shape.bytes);

    /* Blocks, unused slots and the margin all count. */
    for (uint64_t i = 0; i < to.pool.size; i++)
        to.pool.base[i] ^= 1;
    CHECK(content_check(&to.pool, &to.layout) == to.pool.size);
    CHECK(to.pool.size > 2 * shape.blocks * shape.bytes);

    pool_close(&to.pool);
    layout_close(&to.layout);
    pool_close(&from.pool);
    layout_close(&from.layout);
}

/* Neighbours would be merged, and make the work easier than its shape says. */
static void test_shuffle(void)
{
    struct layout a = layout_open(10000, 8, 1, 1), b = layout_open(10000, 8, 1, 2);
    int neighbours = 0, same = 0, in_upper_half = 0;

    for (int i = 1; i < 10000; i++) {
        neighbours += a.slot_of_page[i] == a.slot_of_page[i - 1] + 1;
        same += a.slot_of_page[i] == b.slot_of_page[i];
        in_upper_half += a.slot_of_page[i] >= 10000;
    }
    CHECK(neighbours < 10 && same < 10 && abs(in_upper_half - 5000) < 200);
    layout_close(&b);
    layout_close(&a);
}

static void test_quantiles(void)
{
    struct samples samples = {0};

    CHECK(isnan(take_median(&samples)));
    for (int i = 200; i > 0; i--)
        samples_add(&samples, i);
    CHECK(quantile(&samples, 0.99) == 199 && quantile(&samples, 1) == 200);
    CHECK(take_median(&samples) == 100.5);
    for (int i = 0; i < 3; i++)
        samples_add(&samples, i * i);
    CHECK(take_median(&samples) == 1);
}

static bool quotes_as(const char *text, const char *expected)
{
    char found[128] = "";
    FILE *file = fmemopen(found, sizeof(found), "w");

    CHECK(file);
    json_string(file, text);
    fclose(file);
    return strcmp(found, expected) == 0;
}

static void test_json(void)
{
    CHECK(quotes_as("a\"b\\c\n\x1b", "\"a\\\"b\\\\c\\u000a\\u001b\""));
    CHECK(quotes_as("\xc3\xa9\xf0\x9f\x9a\x9a", "\"\xc3\xa9\xf0\x9f\x9a\x9a\""));
    /* Cut short, overlong, a surrogate, and past the last character. */
    CHECK(quotes_as("\xe2\x82", "\"\\ufffd\\ufffd\""));
    CHECK(quotes_as("\xc0\xa2", "\"\\ufffd\\ufffd\""));
    CHECK(quotes_as("\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\""));
    CHECK(quotes_as("\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\""));
}

int main(void)
{
    test_check((struct shape){2, 3}, 1);
    test_check((struct shape){333, 1001}, 1);
    test_check((struct shape){96, 4099}, 32);
    test_check((struct shape){2, 300001}, 2);
    test_shuffle();
    test_quantiles();
    test_json();
    return 0;
}
