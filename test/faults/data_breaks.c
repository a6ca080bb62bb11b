/* The TCP engine's data connections break while both agents live. */
#include "test/faults/rig/relay.h"
#include "test/faults/rig/steps.h"

/* One batch, so that the signal and the notification travel with the data. */
#define SMALL (64 * KIB)

struct scene {
    struct relay *relay;
    struct side *writer;
    struct side *target;
};

static struct scene start(size_t size, const char *options)
{
    if (strcmp(t_config.engine, "tcp") != 0)
        t_skip("only the TCP engine has data connections to the agent's port");

    struct scene s = {relay_start()};

    s.writer = SIDE_HERE("writer", text_of("notify=tcp %s", options), .size = size);
    s.target = SIDE_APART("target", s.relay->options, .size = size);
    side_load(s.writer, s.target);
    expect_working(s.writer, s.target);
    ASK(s.writer, prepare_whole, HAUL_WRITE);
    return s;
}

static void move_through_breaks(size_t size, uint64_t lifetime)
{
    struct scene s = start(size, "");

    s.relay->data_lifetime = lifetime;
    relay_cut_data(s.relay, RELAY_BY_BOTH);
    for (int round = 1; s.relay->data_breaks < 20; round++) {
        s.relay->data_seen = round % 2 ? RELAY_BY_BOTH : RELAY_BY_CLIENT;
        write_round(s.writer, s.target, round);
        read_round(s.writer, s.target, round);
    }
    CHECK_EQ(s.relay->breaks, 0);
    side_end(s.target);
}

T_CASE(break_under_small_transfers)
{
    move_through_breaks(SMALL, 4 * SMALL);
}

T_CASE(break_under_large_transfers)
{
    move_through_breaks(4 * MIB, 6 * MIB);
}

/* With RELAY_BY_NOBODY, this is a firewall that has forgotten the connection. */
T_CASE(break_while_idle_costs_under_a_second)
{
    struct scene s = start(SMALL, "");

    for (enum relay_seen seen = RELAY_BY_NOBODY; seen <= RELAY_BY_BOTH; seen++) {
        relay_cut_data(s.relay, seen);

        int64_t begun = t_now();

        write_round(s.writer, s.target, 1 + (int)seen);
        CHECK_THAT(t_now() - begun < SECOND * t_config.scale, "break %d cost %lld ms", seen,
                   (long long)((t_now() - begun) / MS));
    }
    side_end(s.target);
}

/* The target has had all of a write, and uses the memory for something else by now. */
static void lose_the_answer(struct scene s)
{
    s.relay->drops_answers = true;
    CHECK_EQ(ASK(s.writer, post, 0), HAUL_PENDING);
    ASK(s.target, expect_done, 0);
    ASK(s.target, fill, s.target->card.seed + CANARY);
    CHECK_EQ(ASK(s.writer, progress, 0), HAUL_PENDING);
}

T_CASE(break_after_the_notification_repeats_nothing)
{
    struct scene s = start(SMALL, "");

    lose_the_answer(s);
    relay_cut_data(s.relay, RELAY_BY_BOTH);
    s.relay->drops_answers = false;
    ASK(s.writer, expect_end, HAUL_OK);
    ASK(s.target, expect_filled, s.target->card.seed + CANARY);
    ASK(s.target, expect_only, 1);
    side_end(s.target);
}

T_CASE(break_before_the_target_leaves_fails_no_announced_write)
{
    struct scene s = start(SMALL, "");

    lose_the_answer(s);
    insist(s.target, call_destroy, 0);
    ASK(s.writer, expect_end, HAUL_OK);
}

T_CASE(break_lets_no_late_bytes_land)
{
    struct scene s = start(SMALL, "");

    relay_cut_data(s.relay, RELAY_BY_NOBODY);
    CHECK_POSTED(ASK(s.writer, post, 0));
    insist(s.writer, call_cancel, 0);
    ASK(s.target, fill, s.target->card.seed + CANARY);
    s.relay->delivers_late = true;
    linger();
    ASK(s.target, expect_filled, s.target->card.seed + CANARY);
    expect_working(s.writer, s.target);
    side_end(s.target);
}

static STEP(expect_first)
{
    EXPECT_MESSAGE(me->agent, "first");
    return 0;
}

T_CASE(break_of_the_link_lets_no_notification_overtake)
{
    struct scene s = start(SMALL, "");

    s.relay->holds_links = true;
    linger();
    CHECK_OK(haul->notify(s.writer->peer, "first", 5));
    CHECK_EQ(ASK(s.writer, post, 0), HAUL_PENDING);
    linger();
    ASK(s.target, expect_only, 0);
    s.relay->holds_links = false;
    ASK(s.target, expect_first, 0);
    ASK(s.target, expect_done, 0);
    ASK(s.writer, expect_end, HAUL_OK);
    side_end(s.target);
}

T_CASE(break_of_every_connection_ends_in_a_timeout)
{
    struct scene s = start(SMALL, "timeout=500ms");

    s.relay->data_lifetime = SMALL / 2;
    relay_cut_data(s.relay, RELAY_BY_BOTH);
    CHECK_EQ(ASK(s.writer, post, 0), HAUL_PENDING);
    CHECK_ERROR(haul->xfer_wait(s.writer->xfer, t_timeout()), HAUL_ETIMEDOUT, "connection");
    ASK(s.target, expect_unannounced, 0);
}
