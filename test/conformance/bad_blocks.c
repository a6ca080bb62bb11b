/* Bad transfers: the error names the cause and the descriptor, and no byte moves. */
#include "test/conformance/suite.h"

#define SIZE (64 * KIB)

static void check_nothing_moved(const struct t_link *link)
{
    t_barrier(t_other);
    EXPECT_NO_EVENT(link->agent, QUIET);
    CHECK_FILLED(link->buf, own_seed());
}

static void check_refused(const struct t_link *link, const struct haul_xfer_params *params,
                          int status, const char *descriptor, const char *cause)
{
    haul_xfer_t xfer = 0;

    CHECK_ERROR(haul->xfer_prepare(link->peer, params, &xfer), status, descriptor);
    CHECK_HAS(haul->last_error(), cause);
    CHECK_EQ(xfer, 0);
}

/* The bad block follows good ones that merge, and that must not shift its index. */
T_PAIR(bad_block_in_a_list)
{
    struct t_link link = t_link(t_other, SIZE, 0, NULL);
    uint64_t local = link.buf->address, remote = link.remote;
    const struct {
        struct haul_block block;
        const char *cause;
    } cases[] = {
        {{local - 1, remote, 8}, "local"},
        {{local + SIZE - 7, remote, 8}, "local"},
        {{local + SIZE, remote, 1}, "local"},
        {{0, remote, 8}, "local"},
        {{local, remote - 1, 8}, "remote"},
        {{local, remote + SIZE - 7, 8}, "remote"},
        {{local + 3700, remote + 3700, SIZE - 3699}, "region"},
        {{local, remote, UINT64_MAX}, "wrap"},
        {{local + 8, remote + 8, (uint64_t)-8}, "wrap"},
        {{local, UINT64_MAX - 3, 8}, "wrap"},
    };
    struct haul_block blocks[50];

    for (size_t i = 0; i < T_COUNT(blocks); i++)
        blocks[i] = (struct haul_block){local + i * 100, remote + i * 100, 100};
    for (size_t i = 0; i < T_COUNT(cases); i++) {
        blocks[37] = cases[i].block;
        t_context("trying bad block %zu", i);
        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
            check_refused(&link, XFER_PARAMS(.op = op, .blocks = blocks, .block_count = 50),
                          HAUL_ERANGE, "block 37", cases[i].cause);
    }
    check_nothing_moved(&link);
}

struct paged {
    uint64_t local[4], remote[4];
    uint32_t local_pages[8], remote_pages[8];
    struct haul_xfer_params params;
};

/* A good transfer of 4 layers with 16 pages each, for a case to spoil. */
static struct paged *good_paged(const struct t_link *link)
{
    struct paged *p = t_alloc(sizeof(*p));

    for (size_t layer = 0; layer < 4; layer++) {
        p->local[layer] = link->buf->address + layer * 16 * KIB;
        p->remote[layer] = link->remote + layer * 16 * KIB;
    }
    for (uint32_t i = 0; i < 8; i++)
        p->local_pages[i] = p->remote_pages[i] = 2 * i + 1;
    p->params = *XFER_PARAMS(.op = HAUL_WRITE, .layer_count = 4, .block_length = KIB,
                             .local = {p->local, p->local_pages, 8, KIB},
                             .remote = {p->remote, p->remote_pages, 8, KIB});
    return p;
}

T_PAIR(bad_block_of_a_paged_transfer)
{
    struct t_link link = t_link(t_other, SIZE, 0, NULL);
    struct paged *p = good_paged(&link);
    haul_xfer_t xfer;

    CHECK_OK(haul->xfer_prepare(link.peer, &p->params, &xfer));
    p->remote_pages[5] = 16;
    check_refused(&link, &p->params, HAUL_ERANGE, "layer 3", "remote");
    p = good_paged(&link);
    p->local_pages[2] = UINT32_MAX;
    check_refused(&link, &p->params, HAUL_ERANGE, "layer 0", "local");
    p = good_paged(&link);
    p->local[2] = 0;
    check_refused(&link, &p->params, HAUL_ERANGE, "layer 2", "local");
    p = good_paged(&link);
    p->params.block_length++;
    check_refused(&link, &p->params, HAUL_ERANGE, "layer 3", "region");

    /* Modulo 2^64, each of these blocks would lie inside the region. */
    p = good_paged(&link);
    p->params.remote.stride = UINT64_C(1) << 63;
    for (uint32_t i = 0; i < 8; i++)
        p->remote_pages[i] = 2 * i;
    check_refused(&link, &p->params, HAUL_ERANGE, "remote", "wrap");
    check_nothing_moved(&link);
}

T_PAIR(bad_transfer_shape)
{
    struct t_link link = t_link(t_other, SIZE, 0, NULL);
    struct haul_block block = {link.buf->address, link.remote, 8};
    struct paged *p = good_paged(&link);

    p->params.remote.page_count = 7;
    check_refused(&link, &p->params, HAUL_EINVAL, "8", "7");
    p = good_paged(&link);
    p->params.blocks = &block;
    p->params.block_count = 1;
    check_refused(&link, &p->params, HAUL_EINVAL, "paged", "");
    p = good_paged(&link);
    p->params.local.bases = NULL;
    check_refused(&link, &p->params, HAUL_EINVAL, "NULL", "");
    p = good_paged(&link);
    p->params.remote.pages = NULL;
    check_refused(&link, &p->params, HAUL_EINVAL, "NULL", "");
    check_refused(&link, XFER_PARAMS(.op = HAUL_WRITE, .block_count = 1), HAUL_EINVAL, "NULL", "");
    check_refused(&link, XFER_PARAMS(.blocks = &block, .block_count = 1), HAUL_EINVAL, "op", "");
    check_refused(&link, XFER_PARAMS(.op = 3, .blocks = &block, .block_count = 1), HAUL_EINVAL,
                  "op", "");
    check_nothing_moved(&link);
}

/* The arrays are far shorter than the counts say: the limit is checked before they are read. */
T_PAIR(bad_transfer_past_the_limit)
{
    struct t_link link = t_link(t_other, SIZE, 0, NULL);
    struct haul_block block = {link.buf->address, link.remote, 8};
    struct paged *p = good_paged(&link);

    check_refused(
        &link, XFER_PARAMS(.op = HAUL_READ, .blocks = &block, .block_count = HAUL_MAX_BLOCKS + 1),
        HAUL_ELIMIT, "blocks", "");
    p->params.layer_count = HAUL_MAX_BLOCKS / 8 + 1;
    check_refused(&link, &p->params, HAUL_ELIMIT, "blocks", "");
    p->params.layer_count = UINT64_C(1) << 61;
    check_refused(&link, &p->params, HAUL_ELIMIT, "blocks", "");
}

/* Each refused post asks for an event, which must not come. */
T_PAIR(bad_post)
{
    enum { NOTIFY = HAUL_POST_NOTIFY, ADD = HAUL_POST_SIGNAL_ADD, SET = HAUL_POST_SIGNAL_SET };
    struct t_link link = t_link(t_other, SIZE, 0, NULL);
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE);
    struct {
        struct haul_post_params *params;
        int status;
        const char *cause;
    } cases[] = {
        {SIGNAL(ADD, link.remote + 4, 1), HAUL_EINVAL, "align"},
        {SIGNAL(ADD | SET, link.remote, 1), HAUL_EINVAL, "signal"},
        {SIGNAL(SET, link.remote + SIZE, 1), HAUL_ERANGE, "region"},
        {SIGNAL(SET, link.remote - 8, 1), HAUL_ERANGE, "region"},
        {SIGNAL(ADD, UINT64_MAX - 7, 1), HAUL_ERANGE, ""},
        {T_POST(.flags = NOTIFY, .message_length = 1), HAUL_EINVAL, "NULL"},
        {T_POST(.flags = NOTIFY, .message = "", .message_length = HAUL_MAX_MESSAGE + 1),
         HAUL_ELIMIT, ""},
        {T_POST(.flags = 0x8000), HAUL_EINVAL, "flag"},
    };

    for (size_t i = 0; i < T_COUNT(cases); i++) {
        t_context("trying bad post %zu", i);
        cases[i].params->flags |= HAUL_POST_EVENT;
        CHECK_ERROR(haul->xfer_post(xfer, cases[i].params), cases[i].status, cases[i].cause);
        CHECK_STATUS(haul->xfer_check(xfer), HAUL_ESTATE);
    }
    CHECK_STATUS(haul->notify(link.peer, "", HAUL_MAX_MESSAGE + 1), HAUL_ELIMIT);
    CHECK_STATUS(haul->notify(link.peer, "", SIZE_MAX), HAUL_ELIMIT);
    CHECK_STATUS(haul->notify(link.peer, NULL, 1), HAUL_EINVAL);
    check_nothing_moved(&link);
}
