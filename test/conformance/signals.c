/* Counters in the peer's memory. */
#include "test/conformance/suite.h"

static void await(const struct t_link *link, size_t offset, uint64_t value)
{
    CHECK_OK(haul->counter_wait(link->agent, t_at(link->buf, offset), value, t_timeout()));
}

/* The first word of each side's buffer is a counter at zero. */
static struct t_link counter_link(size_t size, uint32_t flags, const char *options)
{
    struct t_link link = t_link(t_other, size, flags, options);

    write_u64(link.buf, 0, 0);
    t_barrier(t_other);
    return link;
}

T_PAIR(signal_sets_and_adds_64_bits)
{
    static const struct {
        uint32_t how;
        uint64_t value, result;
    } steps[] = {
        {HAUL_POST_SIGNAL_SET, 0xffffffff, 0xffffffff},
        {HAUL_POST_SIGNAL_ADD, 1, 0x100000000},
        {HAUL_POST_SIGNAL_ADD, 0, 0x100000000},
        {HAUL_POST_SIGNAL_ADD, (uint64_t)-2, 0xfffffffe},
        {HAUL_POST_SIGNAL_SET, UINT64_MAX, UINT64_MAX},
        {HAUL_POST_SIGNAL_SET, 0, 0},
    };
    struct t_link link = t_link(t_other, 4096, 0, NULL);
    haul_xfer_t empty = t_prepare(link.peer, HAUL_WRITE, NULL, 0);

    for (size_t i = 0; i < T_COUNT(steps); i++) {
        t_context("at step %zu", i);
        CHECK_OK(t_run(empty, SIGNAL(steps[i].how, link.remote + 4088, steps[i].value)));
        t_barrier(t_other);
        CHECK_EQ(read_u64(link.buf, 4088), steps[i].result);
        CHECK_EQ(t_counter(link.agent, link.buf, 4088), steps[i].result);
        t_barrier(t_other);
    }
    CHECK_BYTES(link.buf, 0, 4088, own_seed(), 0);
    EXPECT_NO_EVENT(link.agent, 0);
}

/* Layer-by-layer streaming. The sender makes no call after its posts. */
T_PAIR(guarantee_2_signal_follows_data)
{
    enum { LAYERS = 16 };
    size_t layer = bulk() / LAYERS;
    struct t_link link = counter_link(8 + bulk(), T_ONE_WAY, NULL);

    for (size_t l = 0; l < LAYERS; l++) {
        size_t offset = 8 + l * layer;

        if (t_initiator) {
            CHECK_POSTED(
                haul->xfer_post(t_prepare_one(&link, HAUL_WRITE, offset, offset, layer),
                                SIGNAL(HAUL_POST_SIGNAL_ADD | HAUL_POST_FENCE, link.remote, 1)));
        } else {
            await(&link, 0, l + 1);
            CHECK_BYTES(link.buf, offset, layer, T_INITIATOR_SEED, offset);
        }
    }
}

T_PAIR(signal_follows_a_read_and_precedes_the_notification)
{
    struct t_link link = counter_link(8 + MIB, T_ONE_WAY, NULL);
    haul_xfer_t xfer = t_initiator ? t_prepare_one(&link, HAUL_READ, 8, 8, MIB) : 0;

    for (uint64_t round = 1; round <= 10; round++) {
        if (t_initiator) {
            CHECK_OK(t_run(xfer, SIGNAL(HAUL_POST_SIGNAL_ADD | HAUL_POST_NOTIFY, link.remote, 1)));
        } else {
            EXPECT_MESSAGE(link.agent, "");
            CHECK_EQ(t_counter(link.agent, link.buf, 0), round);
        }
        t_barrier(t_other);
    }
    CHECK_BYTES(link.buf, 8, MIB, T_TARGET_SEED, 8);
}

/* The target adds to its own counter at the same time, through another connection. */
T_PAIR(signal_adds_from_two_agents_all_count)
{
    enum { DEPTH = 16 };
    size_t count = t_scaled(2000);
    struct t_link link = counter_link(4096, T_ONE_WAY, NULL);
    haul_xfer_t xfers[DEPTH];

    if (!t_initiator) {
        link.peer = t_load(link.agent, t_export(link.agent, NULL));
        link.remote = link.buf->address;
    }
    for (size_t i = 0; i < DEPTH; i++)
        xfers[i] = t_prepare(link.peer, HAUL_WRITE, NULL, 0);
    for (size_t i = 0; i < count + DEPTH; i++) {
        if (i >= DEPTH)
            CHECK_OK(haul->xfer_wait(xfers[i % DEPTH], t_timeout()));
        if (i < count)
            CHECK_POSTED(haul->xfer_post(xfers[i % DEPTH],
                                         SIGNAL(HAUL_POST_SIGNAL_ADD, link.remote, own_seed())));
    }
    t_barrier(t_other);
    CHECK_EQ(t_counter(link.agent, link.buf, 0),
             t_initiator ? 0 : count * (T_INITIATOR_SEED + T_TARGET_SEED));
}

T_PAIR(signal_wakes_a_sleeping_waiter)
{
    struct t_link link = counter_link(4096, 0, "spin=0");
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 8, 16, 8);
    int64_t start = t_now();

    CHECK_OK(haul->counter_wait(link.agent, t_at(link.buf, 0), 0, 0));
    CHECK_STATUS(haul->counter_wait(link.agent, t_at(link.buf, 0), 1, 0), HAUL_PENDING);
    CHECK_STATUS(haul->counter_wait(link.agent, t_at(link.buf, 0), 1, QUIET), HAUL_PENDING);
    CHECK(t_now() - start >= QUIET);
    t_barrier(t_other);
    for (uint64_t round = 1; round <= t_scaled(200); round++) {
        if (!t_initiator)
            CHECK_OK(haul->counter_wait(link.agent, t_at(link.buf, 0), round, HAUL_FOREVER));
        CHECK_OK(t_run(xfer, SIGNAL(HAUL_POST_SIGNAL_SET, link.remote, round)));
        if (t_initiator)
            await(&link, 0, round);
    }
}

/* The counter lies in another region than the data, and in other kinds of memory. */
T_PAIR(signal_into_another_region)
{
    struct t_link link = t_link(t_other, 64 * KIB, 0, ANY_PATH);

    for (enum t_memory kind = T_HOST; kind <= T_SHARED; kind++) {
        struct t_link counter = {.agent = link.agent, .buf = t_buf(kind, 8, 0)};

        t_region(link.agent, counter.buf);
        swap_blobs(link.agent);
        counter.remote = t_swap_u64(t_other, counter.buf->address);
        if (t_initiator)
            CHECK_OK(t_run(t_prepare_one(&link, HAUL_WRITE, kind, 0, 60000),
                           SIGNAL(HAUL_POST_SIGNAL_ADD, counter.remote, 5)));
        else
            await(&counter, 0, 5);
        CHECK_BYTES(link.buf, 0, 60000, T_INITIATOR_SEED, t_initiator ? 0 : kind);
        t_barrier(t_other);
    }
}

T_PAIR(signal_to_a_deregistered_region_fails)
{
    struct t_link link = counter_link(4096, T_ONE_WAY, NULL);
    haul_xfer_t empty = t_initiator ? t_prepare(link.peer, HAUL_WRITE, NULL, 0) : 0;

    if (t_initiator)
        CHECK_OK(t_run(empty, SIGNAL(HAUL_POST_SIGNAL_ADD, link.remote, 1)));
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_OK(haul->region_deregister(link.region));
    t_barrier(t_other);
    if (t_initiator) {
        int status = t_run(empty, SIGNAL(HAUL_POST_SIGNAL_ADD | HAUL_POST_NOTIFY, link.remote, 1));

        CHECK_STATUS(status, status == HAUL_ERANGE ? HAUL_ERANGE : HAUL_EREVOKED);
    }
    t_barrier(t_other);
    EXPECT_NO_EVENT(link.agent, QUIET);
    CHECK_EQ(read_u64(link.buf, 0), t_initiator ? 0 : 1);
}
