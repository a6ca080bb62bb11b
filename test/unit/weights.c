/* weights_pass() in host memory, against the format that docs/formats.md gives. */
#include "test/support/support.h"

#define ROWS UINT64_C(41)
#define COLUMNS UINT64_C(1003)
#define COUNT (ROWS * COLUMNS)
#define FIRST_PLACE 70

static struct haul_box_result result;

static int try_pass(uint32_t op, void *copy, struct haul_box box, const struct haul_dim *dims,
                    size_t dim_count)
{
    return haul->weights_pass(&(struct haul_weights_params){
        sizeof(struct haul_weights_params), .op = op, .device = -1, .copy = copy, .boxes = &box,
        .box_count = 1, .dims = dims, .dim_count = dim_count, .results = &result});
}

static uint64_t key(uint64_t n)
{
    n = (n + 1) * 0x9e3779b97f4a7c15;
    n = (n ^ n >> 32) * 0xd6e8feb86659fd93;
    return (n ^ n >> 32) | 1;
}

static uint64_t digest_of(const uint16_t *copy, uint64_t end)
{
    uint64_t sum = 0;

    for (uint64_t place = 0; place < end; place++)
        sum += copy[place] * key(place / 256) * (uint32_t)key((UINT64_C(1) << 48) + place % 256);
    return sum;
}

T_CASE(a_delta_takes_a_transposed_tensor_to_the_next_version)
{
    uint32_t *master = t_alloc(COUNT * 4);
    uint16_t *copy = t_alloc((FIRST_PLACE + COUNT) * 2);
    uint16_t *turned = t_alloc(COUNT * 2);
    const struct haul_dim dims[] = {{ROWS, COLUMNS * 4, COLUMNS * 2}, {COLUMNS, 4, 2}};
    const struct haul_dim turned_dims[] = {{ROWS, 2, COLUMNS * 2}, {COLUMNS, ROWS * 2, 2}};
    struct haul_box box = {(uintptr_t)master,
                           FIRST_PLACE * UINT64_C(2),
                           (uintptr_t)t_alloc(COUNT * 5),
                           COUNT * 5,
                           2,
                           HAUL_FLOAT32,
                           HAUL_BFLOAT16};

    for (uint32_t every = 1; every < 2000; every *= 11) {
        for (uint64_t i = 0; i < COUNT; i += every)
            master[i] += (every > 1 ? (uint32_t)(i % 13) - 6 : 1000 + (uint32_t)i % 9000) << 16;
        CHECK_OK(try_pass(HAUL_WEIGHTS_UPDATE, copy, box, dims, 2));
        CHECK_EQ(result.digest, digest_of(copy, FIRST_PLACE + COUNT));

        struct haul_box other = {(uintptr_t)turned, box.offset, box.delta, result.delta_length, 2};

        CHECK_OK(try_pass(HAUL_WEIGHTS_APPLY, NULL, other, turned_dims, 2));
        for (uint64_t i = 0; i < COUNT; i++)
            CHECK_EQ(turned[i % COLUMNS * ROWS + i / COLUMNS], master[i] >> 16);
        CHECK_OK(try_pass(HAUL_WEIGHTS_DIGEST, NULL, other, turned_dims, 2));
        CHECK_EQ(result.digest, digest_of(copy, FIRST_PLACE + COUNT));
    }
}

T_CASE(a_delta_has_the_documented_bytes)
{
    uint16_t tensor[64] = {[5] = 0xffff, [9] = 4, [40] = 5};
    uint16_t copy[64] = {0};
    _Alignas(4) uint16_t delta[8];
    const uint16_t expected[] = {2, 0, 2, 1, 3 << 13 | 5, 7 << 13 | 9, 40, 5};
    const struct haul_dim dim = {64, 2, 2};
    struct haul_box box = {(uintptr_t)tensor, 0, (uintptr_t)delta, sizeof(delta), 2};

    CHECK_OK(try_pass(HAUL_WEIGHTS_UPDATE, copy, box, &dim, 1));
    CHECK_EQ(result.delta_length, sizeof(expected));
    CHECK(!memcmp(delta, expected, sizeof(expected)));
    CHECK_OK(try_pass(HAUL_WEIGHTS_UPDATE, copy, box, &dim, 1));
    CHECK_EQ(result.delta_length, 0);

    memset(tensor, 7, sizeof(tensor));
    CHECK_OK(try_pass(HAUL_WEIGHTS_UPDATE, copy, box, &dim, 1));
    CHECK(result.delta_length > sizeof(delta) && !memcmp(copy, tensor, sizeof(copy)));
}

/* With several threads, where the machine has four CPUs or more. */
T_CASE(a_large_box_is_passed_over_once)
{
    const struct haul_dim dim = {UINT64_C(33) << 20, 1, 1};
    uint8_t *tensor = t_alloc(dim.count);
    uint8_t *copy = t_alloc(dim.count);
    uint8_t *other = t_alloc(dim.count);
    struct haul_box box = {(uintptr_t)tensor, 0, (uintptr_t)t_alloc(1 << 20), 1 << 20, 1};

    for (uint64_t i = 0; i < dim.count; i += 997)
        tensor[i] = (uint8_t)i;
    CHECK_OK(try_pass(HAUL_WEIGHTS_UPDATE, copy, box, &dim, 1));
    box.tensor = (uintptr_t)other;
    box.delta_length = result.delta_length;
    CHECK_OK(try_pass(HAUL_WEIGHTS_APPLY, NULL, box, &dim, 1));
    CHECK(!memcmp(copy, tensor, dim.count) && !memcmp(other, tensor, dim.count));
}

T_CASE(bad_boxes_are_refused)
{
    _Alignas(4) uint16_t memory[64] = {0};
    uint64_t at = (uintptr_t)memory;
    const struct haul_dim dims[] = {{2, 2, 64}, {2, 4, 32}, {2, 8, 16},
                                    {2, 16, 8}, {2, 32, 4}, {2, 64, 2}};
    const struct {
        struct haul_box box;
        const char *cause;
    } bad[] = {
        {{at}, "element_size is 0"},
        {{0, .element_size = 2}, "tensor is NULL"},
        {{at + 1, .element_size = 2}, "not aligned"},
        {{at, .element_size = 4, .from = HAUL_BFLOAT16, .to = HAUL_FLOAT32}, "a cast is"},
        {{at, 0, at + 2, 64, 2}, "not aligned to 4"},
        {{at, 0, at, 2, 2}, "at least 4 bytes"},
    };
    struct haul_box good = {at, .element_size = 2};

    for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++)
        CHECK_ERROR(try_pass(HAUL_WEIGHTS_UPDATE, memory, bad[i].box, dims, 1), HAUL_EINVAL,
                    bad[i].cause);
    CHECK_ERROR(try_pass(HAUL_WEIGHTS_UPDATE, NULL, good, dims, 1), HAUL_EINVAL, "copy is NULL");
    CHECK_ERROR(try_pass(0, NULL, good, dims, 1), HAUL_EINVAL, "op is 0");
    CHECK_ERROR(try_pass(HAUL_WEIGHTS_DIGEST, NULL, good, dims, 6), HAUL_ELIMIT, "dimensions");
    CHECK_ERROR(haul->weights_pass(NULL), HAUL_EINVAL, "params");
    CHECK(haul->gpu_free(memory) < 0);
}
