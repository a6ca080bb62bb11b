/* The two ways in which a signal travels. */
#include "test/verbs/rig.h"

#define DATA (16 * KIB) /* the counter follows it */
#define CANARY_SEED 9

static struct t_link with_counter(const char *options)
{
    struct t_link link = t_link(t_other, DATA + 8, T_ONE_WAY, options);

    t_write(link.buf, DATA, &(uint64_t){0}, 8);
    t_barrier(t_other);
    return link;
}

#define ADD(link, value)                                                                           \
    T_POST(.flags = HAUL_POST_SIGNAL_ADD, .signal_address = (link)->remote + DATA,                 \
           .signal_value = (value))

T_PAIR(signal_atomic_needs_no_target_cpu)
{
    struct t_link link = with_counter(V_RDMA " verbs_signal=atomic");

    if (t_initiator) {
        haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, 4, DATA / 4);

        CHECK_OK(t_run(xfer, ADD(&link, 1)));
        t_freeze(t_other);
        for (int i = 0; i < 4; i++)
            CHECK_OK(t_run(xfer, ADD(&link, 10)));
        t_thaw(t_other);
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_EQ(t_counter(link.agent, link.buf, DATA), 41);
}

/* Soft-RoCE's atomics are atomic within the device only, as most NICs' are. */
T_PAIR(signal_auto_does_not_race_the_cpu)
{
    v_need_guest();

    struct t_link link = with_counter(V_RDMA);
    haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, 4, DATA / 4);

    if (t_initiator) {
        CHECK_OK(t_run(xfer, ADD(&link, 1)));
        t_freeze(t_other);
        CHECK_POSTED(haul->xfer_post(xfer, ADD(&link, 1)));
        CHECK_STATUS(haul->xfer_wait(xfer, 200000), HAUL_PENDING);
        t_thaw(t_other);
        CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_EQ(t_counter(link.agent, link.buf, DATA), 2);
}

T_PAIR(signal_repeated_costs_no_request)
{
    struct t_link link = with_counter(V_RDMA " verbs_signal=immediate");

    if (t_initiator) {
        haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, 1, DATA);
        uint64_t least = UINT64_MAX;

        /* Takes the cheapest of several runs, since another rail pair's probe may fall into one. */
        for (int i = 0; i < 8; i++) {
            uint64_t before = v_metric(link.agent, "work_requests", "");

            CHECK_OK(t_run(xfer, ADD(&link, 3)));

            uint64_t cost = v_metric(link.agent, "work_requests", "") - before;

            least = cost < least ? cost : least;
        }
        CHECK_EQ(least, 1);
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_EQ(t_counter(link.agent, link.buf, DATA), 24);
}

/* More of them, and more different ones, than there are slots. */
T_PAIR(signal_many_in_flight)
{
    enum { COUNT = 200 };
    struct t_link link = with_counter(V_RDMA " verbs_signal=immediate");
    haul_xfer_t xfers[COUNT];
    uint64_t sum = 0;

    for (unsigned i = 0; i < COUNT; i++) {
        sum += i % 50;
        xfers[i] = v_scatter(&link, HAUL_WRITE, i % 3, 64);
        if (t_initiator)
            CHECK_POSTED(haul->xfer_post(xfers[i], ADD(&link, i % 50)));
    }
    for (unsigned i = 0; t_initiator && i < COUNT; i++)
        CHECK_OK(haul->xfer_wait(xfers[i], t_timeout()));
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_EQ(t_counter(link.agent, link.buf, DATA), sum);
}

/* The add lands and the target reuses the buffer, but nothing that it sends gets back. */
static void lose_the_answer(const char *options, size_t blocks, int outcome)
{
    v_own_rails();

    struct t_link link = with_counter(v_on_rails(1, options));
    haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, blocks, DATA / 4);

    if (t_initiator) {
        CHECK_OK(t_run(xfer, ADD(&link, 1)));
        v_rails("netem b0 loss 100%%");
        CHECK_POSTED(haul->xfer_post(xfer, ADD(&link, 1)));
    } else {
        CHECK_OK(haul->counter_wait(link.agent, t_at(link.buf, DATA), 2, t_timeout()));
        t_pattern(t_at(link.buf, 0), DATA, CANARY_SEED, 0);
    }
    t_barrier(t_other);
    if (t_initiator) {
        v_set_rail(0, false);
        v_rails("heal 0");
        CHECK_STATUS(haul->xfer_wait(xfer, t_timeout()), outcome);
        /* Whatever was going to be sent again has been, once the rail pair works. */
        CHECK_OK(t_run(v_scatter(&link, HAUL_WRITE, 0, 0), ADD(&link, 100)));
    }
    t_barrier(t_other);
    if (!t_initiator) {
        CHECK_EQ(t_counter(link.agent, link.buf, DATA), 102);
        CHECK_BYTES(link.buf, 0, DATA, CANARY_SEED, 0);
    }
}

T_PAIR(signal_immediate_survives_a_lost_answer)
{
    lose_the_answer(V_RDMA " verbs_signal=immediate", 4, HAUL_OK);
}

/* Behind writes, the add would not leave before their answer has come. */
T_PAIR(signal_atomic_is_not_repeated)
{
    lose_the_answer(V_RDMA " verbs_signal=atomic", 0, HAUL_EIO);
}
