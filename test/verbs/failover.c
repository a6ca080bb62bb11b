/* Rails that die, return, drop packets or are slow. */
#include <pthread.h>
#include <stdatomic.h>

#include "test/verbs/rig.h"

#define BLOCK (16 * KIB)

/* Two rails, each known to carry data. `small` moves the first 256 KiB. */
static struct t_link two_rails(size_t size, const char *options, haul_xfer_t *small)
{
    v_own_rails();

    struct t_link link = t_link(t_other, size, T_ONE_WAY, v_on_rails(2, options));

    *small = v_scatter(&link, HAUL_WRITE, 256, KIB);
    v_until_used(&link, *small, 256 * KIB, "0");
    v_until_used(&link, *small, 256 * KIB, "1");
    return link;
}

static void cut_under_way(const struct t_link *link)
{
    uint64_t before = v_metric(link->agent, "completions", "0");

    for (int i = 0; i < 200 && v_metric(link->agent, "completions", "0") == before; i++)
        t_sleep(1000);
    v_set_rail(0, false);
}

static void cut_and_restore(uint32_t op, const char *options)
{
    haul_xfer_t small;
    struct t_link link = two_rails(6 * MIB, options, &small);
    haul_xfer_t xfer = v_scatter(&link, op, 6 * MIB / BLOCK, BLOCK);
    uint64_t retries = 0;

    /* The cut may fall between two slices, and then there is nothing to move. */
    for (int tries = 0; !retries; tries++) {
        CHECK_THAT(tries < 20, "no cut hit a slice");
        v_round(&link, xfer, op, 6 * MIB, cut_under_way);
        retries = v_metric(link.agent, "retries", "0");
        retries += t_swap_u64(t_other, retries);
        if (t_initiator)
            v_set_rail(0, true);
        v_until_used(&link, small, 256 * KIB, "0");
    }
    CHECK(v_metric(link.agent, "errors", "0") > 0);
    CHECK_EQ(v_metric(link.agent, "errors", "1"), 0);
}

T_PAIR(rail_cut_under_a_write)
{
    cut_and_restore(HAUL_WRITE, V_RDMA);
}

T_PAIR(rail_cut_under_a_read)
{
    cut_and_restore(HAUL_READ, V_RDMA);
}

T_PAIR(rail_cut_under_a_staged_write)
{
    cut_and_restore(HAUL_WRITE, V_STAGED);
}

T_PAIR(rail_cut_under_a_staged_read)
{
    cut_and_restore(HAUL_READ, V_STAGED);
}

/* Cuts a rail so that it drops every packet while its port stays up. */
static void silent_cut(const char *options)
{
    haul_xfer_t small;
    struct t_link link = two_rails(3 * MIB, options, &small);
    haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, 3 * MIB / (4 * KIB), 4 * KIB);

    v_rails("netem 1 loss 100%%");
    for (uint64_t errors = 0; !errors; errors += t_swap_u64(t_other, errors)) {
        v_round(&link, xfer, HAUL_WRITE, 3 * MIB, NULL);
        errors = v_metric(link.agent, "errors", "1");
    }
    v_rails("heal 1");
    v_until_used(&link, small, 256 * KIB, "1");
}

T_PAIR(rail_falls_silent)
{
    silent_cut(V_RDMA " timeout=10s");
}

T_PAIR(rail_falls_silent_under_staging)
{
    silent_cut(V_STAGED " timeout=10s");
}

static void none_left(const char *options)
{
    haul_xfer_t xfer;
    struct t_link link = two_rails(MIB, options, &xfer);

    v_rails("netem 0 loss 100%%");
    v_rails("netem 1 loss 100%%");
    if (t_initiator) {
        CHECK_POSTED(haul->xfer_post(xfer, T_NOTIFY("never")));
        CHECK_ERROR(haul->xfer_wait(xfer, 5000000 * (int64_t)t_config.scale), HAUL_EIO,
                    "no rail reaches the peer");
    }
    v_rails("heal 0 1");
    /* The next notification must be this round's, and no blob is loaded again. */
    v_round(&link, xfer, HAUL_WRITE, 256 * KIB, NULL);
}

T_PAIR(rails_all_gone)
{
    none_left(V_RDMA " timeout=5s");
}

T_PAIR(rails_all_gone_under_staging)
{
    none_left(V_STAGED " timeout=5s");
}

T_PAIR(rail_down_from_the_start)
{
    v_own_rails();
    if (t_initiator)
        v_set_rail(0, false);
    t_barrier(t_other);

    struct t_link link = t_link(t_other, MIB, T_ONE_WAY, v_on_rails(2, V_RDMA));
    haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, 256, KIB);

    v_round(&link, xfer, HAUL_WRITE, 256 * KIB, NULL);
    CHECK_EQ(v_metric(link.agent, "bytes", "0"), 0);
    if (t_initiator)
        v_set_rail(0, true);
    v_until_used(&link, xfer, 256 * KIB, "0");
}

T_PAIR(rails_down_from_the_start)
{
    v_own_rails();

    struct t_link link = t_link(t_other, 4 * KIB, T_ONE_WAY, v_on_rails(1, ""));

    if (t_initiator) {
        haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, 1, 4 * KIB);

        v_set_rail(0, false);
        CHECK_ERROR(t_run(xfer, NULL), HAUL_ENOPATH, "rxe_a0");
        v_set_rail(0, true);
        CHECK_SOON(t_run(xfer, NULL) == HAUL_OK);
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
}

static void slow_rail(const char *options)
{
    haul_xfer_t small;
    struct t_link link = two_rails(MIB, options, &small);
    haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, KIB, KIB);

    v_rails("netem 1 delay 20ms");
    for (int i = 0; i < 3; i++)
        v_until_used(&link, xfer, MIB, "1");
    CHECK_EQ(v_metric(link.agent, "errors", ""), 0);
}

T_PAIR(rail_delayed)
{
    slow_rail(V_RDMA);
}

T_PAIR(rail_delayed_under_staging)
{
    slow_rail(V_STAGED);
}

T_PAIR(rail_that_is_slow_gets_less)
{
    haul_xfer_t small;
    struct t_link link = two_rails(4 * MIB, V_RDMA, &small);
    haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, KIB, 4 * KIB);

    v_rails("netem a1 rate 4mbit");
    v_round(&link, xfer, HAUL_WRITE, 4 * MIB, NULL);

    uint64_t before = v_metric(link.agent, "bytes", "1");

    for (int i = 0; i < 3; i++)
        v_round(&link, xfer, HAUL_WRITE, 4 * MIB, NULL);
    CHECK(v_metric(link.agent, "bytes", "1") - before < 12 * MIB / 3);
}

static void lossy(const char *options)
{
    haul_xfer_t small;
    struct t_link link = two_rails(MIB, options, &small);

    v_rails("netem 0 loss 1%%");
    v_rails("netem 1 loss 1%%");
    v_round(&link, v_scatter(&link, HAUL_WRITE, 256, 4 * KIB), HAUL_WRITE, MIB, NULL);
    v_round(&link, v_scatter(&link, HAUL_READ, 256, 4 * KIB), HAUL_READ, MIB, NULL);
}

T_PAIR(packets_lost)
{
    lossy(V_RDMA " timeout=10s");
}

T_PAIR(packets_lost_under_staging)
{
    lossy(V_STAGED " timeout=10s");
}

static atomic_bool flapping;

static void *flap(void *unused)
{
    for (unsigned rail = 0; flapping; rail ^= 1) {
        v_set_rail(rail, false);
        t_sleep(30000);
        v_set_rail(rail, true);
        t_sleep(400000);
    }
    return NULL;
}

/* Several transfers are always in flight, each with an add, until many rail pairs have broken. */
static void flap_under_signals(const char *options)
{
    enum { IN_FLIGHT = 8, BREAKS = 6, COUNTER = 512 * KIB };
    haul_xfer_t xfers[IN_FLIGHT];
    struct t_link link = two_rails(MIB, options, xfers);
    uint64_t posts = 0;
    uint64_t count;
    pthread_t thread;

    t_write(link.buf, COUNTER, &posts, sizeof(posts));
    t_barrier(t_other);
    if (t_initiator) {
        for (int i = 0; i < IN_FLIGHT; i++)
            xfers[i] = v_scatter(&link, i % 2 ? HAUL_READ : HAUL_WRITE, 8, KIB);
        flapping = true;
        CHECK(!pthread_create(&thread, NULL, flap, NULL));
        for (; posts % IN_FLIGHT || v_metric(link.agent, "errors", "") < BREAKS; posts++) {
            if (posts >= IN_FLIGHT)
                CHECK_OK(haul->xfer_wait(xfers[posts % IN_FLIGHT], t_timeout()));
            CHECK_POSTED(haul->xfer_post(xfers[posts % IN_FLIGHT],
                                         T_POST(.flags = HAUL_POST_SIGNAL_ADD, .signal_value = 1,
                                                .signal_address = link.remote + COUNTER)));
        }
        for (int i = 0; i < IN_FLIGHT; i++)
            CHECK_OK(haul->xfer_wait(xfers[i], t_timeout()));
        flapping = false;
        pthread_join(thread, NULL);
    }
    posts = t_swap_u64(t_other, posts);
    CHECK_OK(haul->counter_read(link.agent, t_at(link.buf, COUNTER), &count));
    if (!t_initiator)
        CHECK_EQ(count, posts);
    v_round(&link, v_scatter(&link, HAUL_WRITE, 256, KIB), HAUL_WRITE, 256 * KIB, NULL);
}

T_PAIR(rails_flap)
{
    flap_under_signals(V_RDMA);
}

T_PAIR(rails_flap_under_staging)
{
    flap_under_signals(V_STAGED);
}

/* It changes the guest for good, so it runs last and by itself. */
T_PAIR(only_ipv6)
{
    haul_xfer_t small;

    v_own_rails();
    v_rails("ipv6");
    t_barrier(t_other);

    struct t_link link = two_rails(MIB, "bind=[::1]", &small);

    v_round(&link, v_scatter(&link, HAUL_READ, 4, 256 * KIB), HAUL_READ, MIB, NULL);
}
