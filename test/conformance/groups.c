/* Transfers given as groups, whose inner dimensions change the layout on the way. */
#include "test/conformance/suite.h"

#define MOST_GROUPS 3

static uint64_t below(uint64_t limit, uint64_t *random)
{
    return t_random(random) % limit;
}

static uint64_t page_at(const struct haul_pages *side, uint64_t i)
{
    return side->pages ? side->pages[i] : i;
}

/* Returns how many bytes it has moved. */
static uint64_t apply_group(struct model *model, uint32_t op, const struct haul_group *group)
{
    uint64_t rows = group->layer_count * group->local.page_count;

    for (uint64_t d = 0; d < group->dim_count; d++)
        rows *= group->dims[d].count;
    for (uint64_t row = 0; row < rows; row++) {
        struct haul_block block = {.length = group->block_length};
        uint64_t rest = row;

        for (uint64_t d = 0; d < group->dim_count; rest /= group->dims[d++].count) {
            block.local += rest % group->dims[d].count * group->dims[d].local_stride;
            block.remote += rest % group->dims[d].count * group->dims[d].remote_stride;
        }

        uint64_t layer = rest / group->local.page_count, page = rest % group->local.page_count;

        block.local +=
            group->local.bases[layer] + page_at(&group->local, page) * group->local.stride;
        block.remote +=
            group->remote.bases[layer] + page_at(&group->remote, page) * group->remote.stride;
        model_apply(model, op, &block, 1);
    }
    return rows * group->block_length;
}

static void shift_bases(struct haul_pages *side, uint64_t layers, uint64_t address)
{
    uint64_t *bases = t_alloc(layers * sizeof(*bases));

    for (uint64_t layer = 0; layer < layers; layer++)
        bases[layer] = side->bases[layer] + address;
    side->bases = bases;
}

/* The groups have offsets into the model's buffers for bases. */
static int prepare_groups(const struct model *model, uint32_t op, const struct haul_group *groups,
                          size_t count, haul_xfer_t *xfer)
{
    struct haul_group placed[MOST_GROUPS];

    for (size_t i = 0; i < count; i++) {
        placed[i] = groups[i];
        shift_bases(&placed[i].local, placed[i].layer_count, model->link.buf->address);
        shift_bases(&placed[i].remote, placed[i].layer_count, model->link.remote);
    }
    return haul->xfer_prepare(model->link.peer,
                              XFER_PARAMS(.op = op, .groups = placed, .group_count = count), xfer);
}

static struct haul_xfer_info move_groups(struct model *model, uint32_t op,
                                         const struct haul_group *groups, size_t count)
{
    struct haul_xfer_info info = {0};
    haul_xfer_t xfer = 0;
    uint64_t bytes = 0;

    for (size_t i = 0; i < count; i++)
        bytes += apply_group(model, op, &groups[i]);
    if (t_initiator)
        CHECK_OK(prepare_groups(model, op, groups, count, &xfer));
    model_run(model, xfer);
    if (t_initiator) {
        info = t_xfer_info(xfer);
        CHECK_EQ(info.bytes, bytes);
        CHECK_OK(haul->xfer_release(xfer));
    }
    return info;
}

/* Nests one side's dimensions in any order, with some gaps. Returns where the side ends. */
static uint64_t lay_out(struct haul_group *group, bool remote, uint64_t start, uint64_t *random)
{
    struct haul_pages *side = remote ? &group->remote : &group->local;
    const uint32_t *order = t_shuffled(group->dim_count + 1, random);
    uint64_t *bases = t_alloc(group->layer_count * sizeof(*bases));
    uint64_t extent = group->block_length;

    side->pages = below(4, random) ? t_shuffled(side->page_count + 1, random) : NULL;
    for (uint64_t i = 0; i <= group->dim_count; i++) {
        extent += below(3, random) ? 0 : 1 + below(group->block_length, random);
        if (order[i] == group->dim_count) {
            side->stride = extent;
            extent *= side->page_count + 1;
        } else {
            struct haul_dim *dim = &group->dims[order[i]];

            *(remote ? &dim->remote_stride : &dim->local_stride) = extent;
            extent *= dim->count;
        }
    }
    for (uint64_t layer = 0; layer < group->layer_count; layer++)
        bases[layer] = start + layer * extent;
    side->bases = bases;
    return start + group->layer_count * extent;
}

/* Each side lies within `room` bytes from `start`. */
static struct haul_group random_group(uint64_t start, uint64_t room, uint64_t *random)
{
    static const uint64_t lengths[] = {1, 2, 3, 4, 8, 13, 16, 33, 63, 64, 100, 256, 2049, 5000};

    for (;;) {
        struct haul_group group = {1 + below(3, random), lengths[below(T_COUNT(lengths), random)],
                                   .dim_count = below(HAUL_MAX_DIMS + 1, random)};

        group.local.page_count = group.remote.page_count = 1 + below(9, random);
        for (uint64_t d = 0; d < group.dim_count; d++)
            group.dims[d].count = 1 + below(6, random);
        if (lay_out(&group, false, start, random) <= start + room &&
            lay_out(&group, true, start, random) <= start + room)
            return group;
    }
}

T_PAIR(groups_at_random)
{
    const uint64_t room = 64 * KIB;
    struct model model = model_open(MOST_GROUPS * room, NULL);

    for (uint64_t seed = 1; seed <= 4 + t_scaled(20); seed++) {
        struct haul_group groups[MOST_GROUPS];
        uint64_t random = seed;
        size_t count = 1 + seed % MOST_GROUPS;

        t_context("seed %llu", (unsigned long long)seed);
        model_refill(&model, seed);
        for (size_t i = 0; i < count; i++)
            groups[i] = random_group(i * room, room, &random);
        move_groups(&model, seed % 2 ? HAUL_WRITE : HAUL_READ, groups, count);
    }
}

/* Tokens and heads change places. The rows' odd length makes batches end in the middle of one. */
T_PAIR(groups_transpose_pages_in_many_batches)
{
    const uint64_t tokens = 16, heads = 7, row = 264, page = tokens * heads * row;
    const uint64_t pages = bulk() / 3 / page + 1, layer = (pages + 1) * page;
    const uint64_t bases[] = {0, 2 * layer, layer};
    struct model model = model_open(3 * layer, NULL);

    for (uint64_t op = HAUL_WRITE, random = 1; op <= HAUL_READ; op++) {
        struct haul_group group = {3,
                                   row,
                                   {bases, t_shuffled(pages + 1, &random), pages, page},
                                   {bases, t_shuffled(pages + 1, &random), pages, page},
                                   2,
                                   {{tokens, heads * row, row}, {heads, row, tokens * row}}};

        move_groups(&model, (uint32_t)op, &group, 1);
    }
}

T_PAIR(groups_fold_what_is_contiguous_on_both_sides)
{
    static const uint64_t base = 0;
    struct model model = model_open(64 * KIB, NULL);
    struct haul_group group = {1,
                               8,
                               {&base, NULL, 2, 16 * KIB},
                               {&base, NULL, 2, 32 * KIB},
                               4,
                               {{4, 8, 8}, {3, 500, 1000}, {2, 32, 32}, {5, 100, 200}}};
    struct haul_xfer_info info = move_groups(&model, HAUL_WRITE, &group, 1);

    if (t_initiator)
        CHECK_EQ(info.segments, 2 * 3 * 5);
}

/* A source may repeat its rows, so these are 2^33 of them in a small buffer. */
T_PAIR(groups_are_never_expanded)
{
    static const uint64_t bases[4];
    struct model model = model_open(64 * KIB, NULL);
    struct haul_group group = {
        4, 1, {bases, NULL, 2, 1}, {bases, NULL, 2, 1}, 2, {{1 << 15, 0, 1}, {1 << 15, 1, 0}}};
    haul_xfer_t xfer;

    if (t_initiator) {
        CHECK_OK(prepare_groups(&model, HAUL_WRITE, &group, 1, &xfer));
        CHECK_EQ(t_xfer_info(xfer).segments, UINT64_C(1) << 33);
    }
    t_barrier(t_other);
}

static void refuse(const struct model *model, struct haul_group good, struct haul_group bad,
                   int status, const char *cause)
{
    haul_xfer_t xfer;

    t_context("%s", cause);
    CHECK_EQ(prepare_groups(model, HAUL_WRITE, (struct haul_group[]){good, bad}, 2, &xfer), status);
    CHECK(strstr(haul->last_error(), "group 1: ") && strstr(haul->last_error(), cause));
}

T_PAIR(groups_bad_ones_are_named)
{
    static const uint64_t base = 0;
    struct model model = model_open(4 * KIB, NULL);
    const struct haul_group good = {1, 16,           {&base, NULL, 2, KIB}, {&base, NULL, 2, KIB},
                                    1, {{4, 16, 32}}};
    struct haul_group bad;
    haul_xfer_t xfer;

    if (t_initiator) {
        bad = good, bad.dims[0].remote_stride = 1019;
        refuse(&model, good, bad, HAUL_ERANGE, "the remote range");
        bad = good, bad.dims[0].local_stride = -(uint64_t)16;
        refuse(&model, good, bad, HAUL_ERANGE, "the local strides");
        bad = good, bad.dims[0].count = 0;
        refuse(&model, good, bad, HAUL_EINVAL, "dimension 0");
        bad = good, bad.dims[0].count = UINT64_C(1) << 60;
        refuse(&model, good, bad, HAUL_ELIMIT, "rows");
        bad = good, bad.dim_count = HAUL_MAX_DIMS + 1;
        refuse(&model, good, bad, HAUL_ELIMIT, "5 inner dimensions");
        CHECK_EQ(haul->xfer_prepare(model.link.peer,
                                    XFER_PARAMS(.op = HAUL_WRITE, .group_count = 1), &xfer),
                 HAUL_EINVAL);
        CHECK_EQ(haul->xfer_prepare(model.link.peer,
                                    XFER_PARAMS(.op = HAUL_WRITE, .block_length = 1,
                                                .groups = &good, .group_count = 1),
                                    &xfer),
                 HAUL_EINVAL);
    }
    t_barrier(t_other);
    model_check(&model);
}

/* They lie in the initiator's buffer, which is GPU memory where the path is for that. */
T_PAIR(groups_page_numbers_in_any_memory)
{
    static const uint64_t base = 0;
    uint32_t pages[] = {2, 0, 3};
    struct model model = model_open(4 * KIB, NULL);
    struct t_buf *table = t_buf(t_memory(), sizeof(pages), 0);
    struct haul_group group = {1, 16,           {&base, NULL, 3, KIB}, {&base, pages, 3, KIB},
                               1, {{4, 16, 32}}};
    haul_xfer_t xfer = 0;

    apply_group(&model, HAUL_WRITE, &group);
    t_write(table, 0, pages, sizeof(pages));
    group.remote.pages = (const uint32_t *)(uintptr_t)table->address;
    if (t_initiator)
        CHECK_OK(prepare_groups(&model, HAUL_WRITE, &group, 1, &xfer));
    pages[1] = 4;
    t_write(table, 0, pages, sizeof(pages));
    model_run(&model, xfer);
    if (t_initiator) {
        CHECK_EQ(prepare_groups(&model, HAUL_WRITE, &group, 1, &xfer), HAUL_ERANGE);
        CHECK(strstr(haul->last_error(), "4 remotely (page 1)"));
    }
}
