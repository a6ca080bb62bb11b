/* Guarantee 10: a lease stops one request, and only that one. */
#include "test/conformance/suite.h"

#define ID 4711
#define CANARY 9
#define LEASE(...) (&(struct haul_lease_params){sizeof(struct haul_lease_params), __VA_ARGS__})

static void open_lease(haul_agent_t agent, uint64_t id, int64_t duration_us)
{
    CHECK_OK(
        haul->lease_open(agent, LEASE(.id = id, .duration_us = duration_us, .user_data = 5), NULL));
}

static void expect_expiry(haul_agent_t agent, uint64_t id)
{
    const struct haul_event *event = EXPECT_EVENT(agent, HAUL_EVENT_LEASE_ENDED);

    CHECK_EQ(event->lease, id);
    CHECK_EQ(event->status, HAUL_ETIMEDOUT);
    CHECK_EQ(event->user_data, 5);
}

static void fill_front(struct t_buf *buf, size_t length, uint64_t seed)
{
    void *bytes = t_alloc(length);

    t_pattern(bytes, length, seed, 0);
    t_write(buf, 0, bytes, length);
}

static void add_retries(const struct haul_metric *metric, void *sum)
{
    *(uint64_t *)sum += strcmp(metric->name, "retries") ? 0 : metric->value;
}

/*
 * The front half moves under the lease until that fails, and the back half under another or none.
 */
static void move_until_refused(const struct t_link *link, uint32_t op)
{
    size_t half = link->buf->size / 2;
    haul_xfer_t leased = t_prepare_one(link, op, 0, 0, half);
    haul_xfer_t other = t_prepare_one(link, op, half, half, half);
    uint64_t retries = 0;
    int status = HAUL_OK;

    for (int round = 0; !status; round++) {
        CHECK_POSTED(haul->xfer_post(other, T_POST(.lease = round % 2 ? ID + 1 : 0)));
        status = t_run(leased, T_POST(.lease = ID));
        if (status)
            CHECK_ERROR(status, HAUL_EREVOKED, "lease 4711");
        else if (op == HAUL_READ)
            CHECK_BYTES(link->buf, 0, half, T_TARGET_SEED, 0);
        CHECK_OK(haul->xfer_wait(other, t_timeout()));
        if (!round)
            t_barrier(t_other);
    }
    CHECK_ERROR(t_run(leased, T_POST(.lease = ID)), HAUL_EREVOKED, "lease 4711");
    CHECK_OK(t_run(other, T_POST(.lease = ID + 1)));
    CHECK_OK(haul->metrics(link->agent, add_retries, &retries));
    CHECK_EQ(retries, 0);
}

static void end_in_mid_transfer(uint32_t op, bool by_expiry)
{
    struct t_link link = t_link(t_other, bulk() / 2, T_ONE_WAY, NULL);
    size_t half = link.buf->size / 2;

    if (!t_initiator) {
        open_lease(link.agent, ID, by_expiry ? 150000 * (int64_t)t_config.scale : HAUL_FOREVER);
        open_lease(link.agent, ID + 1, HAUL_FOREVER);
    }
    t_barrier(t_other);
    if (t_initiator) {
        move_until_refused(&link, op);
    } else {
        t_barrier(t_other);
        t_sleep(300);
        if (by_expiry)
            expect_expiry(link.agent, ID);
        else
            CHECK_OK(haul->lease_revoke(link.agent, ID, t_timeout()));
        fill_front(link.buf, half, CANARY);
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_BYTES(link.buf, 0, half, CANARY, 0);
    CHECK_BYTES(link.buf, half, half, op == HAUL_WRITE ? T_INITIATOR_SEED : T_TARGET_SEED, half);
    EXPECT_NO_EVENT(link.agent, 0);
}

T_PAIR(guarantee_10_revoking_stops_a_writer)
{
    end_in_mid_transfer(HAUL_WRITE, false);
}

T_PAIR(guarantee_10_revoking_stops_a_reader)
{
    end_in_mid_transfer(HAUL_READ, false);
}

T_PAIR(guarantee_10_expiry_stops_a_writer)
{
    end_in_mid_transfer(HAUL_WRITE, true);
}

/* Each form of post: with and without data, a signal and a notification. */
static void post_each_form(const struct t_link *link, int want)
{
    const haul_xfer_t xfers[] = {t_prepare_one(link, HAUL_WRITE, 0, 0, KIB),
                                 t_prepare_one(link, HAUL_READ, KIB, KIB, KIB),
                                 t_prepare(link->peer, HAUL_WRITE, NULL, 0)};

    for (unsigned form = 0; form < 4 * T_COUNT(xfers); form++) {
        uint32_t flags = (form & 1 ? HAUL_POST_NOTIFY : 0) | (form & 2 ? HAUL_POST_SIGNAL_ADD : 0);

        t_context("posting form %u", form);
        CHECK_STATUS(
            t_run(xfers[form / 4], T_POST(.flags = flags, .signal_address = link->remote + 2 * KIB,
                                          .signal_value = 1, .lease = ID)),
            want);
        if (want)
            CHECK_HAS(haul->last_error(), "lease 4711");
    }
    say(link->peer, "all posted");
}

T_PAIR(guarantee_10_a_post_needs_an_open_lease)
{
    struct t_link link = t_link(t_other, 4 * KIB, T_ONE_WAY, NULL);

    /* Never opened, open, revoked, and open again under the same id. */
    for (int turn = 0; turn < 4; turn++) {
        bool open = turn % 2;

        if (t_initiator) {
            EXPECT_NO_EVENT(link.agent, 0);
            t_barrier(t_other);
            post_each_form(&link, open ? HAUL_OK : HAUL_EREVOKED);
            continue;
        }
        if (open)
            open_lease(link.agent, ID, HAUL_FOREVER);
        else
            CHECK_OK(haul->lease_revoke(link.agent, ID, t_timeout()));
        t_fill(link.buf, 0);
        t_barrier(t_other);
        for (int i = 0; open && i < 6; i++)
            EXPECT_MESSAGE(link.agent, "");
        EXPECT_MESSAGE(link.agent, "all posted");
        CHECK_EQ(read_u64(link.buf, 2 * KIB), open ? 6 : 0);
        CHECK_BYTES(link.buf, 0, KIB, open ? T_INITIATOR_SEED : 0, 0);
    }
}

/* They are opened in another order than that of their deadlines. */
T_CASE(report_leases_expire_in_order_unless_extended_or_revoked)
{
    enum { COUNT = 600 };
    haul_agent_t agent = t_agent(NULL, 0, LOCAL_ONLY " progress_thread=off");
    uint64_t random = t_config.seed;
    const uint32_t *order = t_shuffled(COUNT, &random);
    int64_t start = t_now() + 300000;
    int64_t earliest[COUNT], latest[COUNT], reached = 0;

    for (size_t i = 0; i < COUNT; i++) {
        uint32_t n = order[i];
        int64_t before = t_now(), duration = labs(start + 100 * (int64_t)n - before) + 1;

        open_lease(agent, n + 1, n % 3 == 1 ? duration / 2 + 1 : duration);
        if (n % 3 == 1)
            CHECK_OK(haul->lease_extend(agent, n + 1, duration));
        CHECK_OK(haul->lease_extend(agent, n + 1, 1));
        earliest[n] = before + duration;
        latest[n] = t_now() + duration + 1;
    }
    for (uint64_t n = 0; n < COUNT; n += 3)
        CHECK_OK(haul->lease_revoke(agent, n + 1, 0));
    for (size_t i = 0; i < COUNT / 3 * 2; i++) {
        uint64_t n = EXPECT_EVENT(agent, HAUL_EVENT_LEASE_ENDED)->lease - 1;

        CHECK(n < COUNT && n % 3 && t_now() >= earliest[n] && latest[n] >= reached);
        reached = earliest[n];
        CHECK_ERROR(haul->lease_extend(agent, n + 1, 1), HAUL_EREVOKED, "has expired");
    }
    EXPECT_NO_EVENT(agent, QUIET);
}

T_CASE(bad_leases)
{
    haul_agent_t agent = t_agent(NULL, 0, LOCAL_ONLY);
    uint64_t first, second;

    CHECK_ERROR(haul->lease_open(agent, NULL, &first), HAUL_EINVAL, "params");
    CHECK_ERROR(haul->lease_open(agent, LEASE(.id = 1), NULL), HAUL_EINVAL, "duration_us is 0");
    CHECK_ERROR(haul->lease_open(agent, LEASE(.duration_us = -2), &first), HAUL_EINVAL, "-2");
    CHECK_ERROR(haul->lease_open(agent, LEASE(.duration_us = 1), NULL), HAUL_EINVAL, "id");
    CHECK_ERROR(haul->lease_open(agent, LEASE(.flags = 1), &first), HAUL_EINVAL, "flags");
    CHECK_ERROR(haul->lease_revoke(agent, 0, 0), HAUL_EINVAL, "id is 0");
    CHECK_ERROR(haul->lease_extend(agent, 1, 0), HAUL_EINVAL, "duration_us");
    CHECK_STATUS(haul->lease_open(0, LEASE(.duration_us = 1), &first), HAUL_ESTALE);
    CHECK_STATUS(haul->lease_extend(0, 1, 1), HAUL_ESTALE);
    CHECK_STATUS(haul->lease_revoke(0, 1, 0), HAUL_ESTALE);

    CHECK_OK(haul->lease_open(agent, LEASE(.duration_us = INT64_MAX), &first));
    CHECK_ERROR(haul->lease_open(agent, LEASE(.id = first, .duration_us = 1), NULL), HAUL_ESTATE,
                "has not ended");
    open_lease(agent, first + 1, HAUL_FOREVER);
    CHECK_OK(haul->lease_revoke(agent, first, 0));
    CHECK_OK(haul->lease_open(agent, LEASE(.duration_us = HAUL_FOREVER), &second));
    CHECK(second && second != first && second != first + 1);
}
