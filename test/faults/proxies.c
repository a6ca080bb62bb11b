/* A proxy stands in front of the target: a sidecar, docker-proxy, or a slow tunnel that buffers. */
#include "test/faults/rig/relay.h"
#include "test/faults/rig/steps.h"

/* So long that whatever waits for the deadline fails the case. */
#define PATIENT "timeout=3600s"

struct scene {
    struct relay *relay;
    struct side *initiator;
    struct side *target;
};

static struct scene start_behind(struct relay *relay, size_t size, const char *options)
{
    struct scene s = {relay};

    s.relay->detects_protocol = true;
    relay_buffer_deeply(s.relay);
    s.initiator = SIDE_HERE("initiator", text_of("notify=tcp %s", options), .size = size);
    /* While it busy-polls, a freeze can stop the target at any point of its loop. */
    s.target = SIDE_APART("target", text_of("%s spin=50ms", s.relay->options), .size = size);
    side_load(s.initiator, s.target);
    return s;
}

static struct scene start(size_t size, const char *options)
{
    return start_behind(relay_start(), size, options);
}

T_CASE(proxy_that_detects_the_protocol_passes_every_kind_of_connection)
{
    struct scene s = start(64 * KIB, PATIENT);

    expect_working(s.initiator, s.target);
    s.relay->down = true;
    CHECK_SOON(s.relay->breaks && s.relay->data_breaks);
    s.relay->down = false;
    expect_working(s.initiator, s.target);
    ASK(s.initiator, say_done, 0);
    ASK(s.target, expect_done, 0);
    side_end(s.target);
}

static void expect_kill_noticed(struct scene s)
{
    int64_t begun = t_now();

    ASK(s.initiator, prepare_whole, HAUL_READ);
    CHECK_ERROR(t_run(s.initiator->xfer, NULL), HAUL_ELOST, "proxy");
    printf("      noticed the kill after %lld ms\n", (long long)((t_now() - begun) / MS));
    CHECK(t_now() - begun < 2 * SECOND * t_config.scale);
}

T_CASE(proxy_outlives_a_killed_target)
{
    struct scene s = start(64 * KIB, PATIENT);

    expect_working(s.initiator, s.target);
    t_kill(s.target->process);
    expect_kill_noticed(s);
    t_context("a new link to the dead target");
    side_load(s.initiator, s.target);
    expect_kill_noticed(s);
}

/* The initiator takes the target for dead long before the time that it had promised to wait. */
static void release_a_write_after_the_proxy_dies(bool half_open)
{
    struct scene s = start(8 * KIB, PATIENT);

    expect_working(s.initiator, s.target);
    ASK(s.initiator, prepare_whole, HAUL_WRITE);
    t_freeze(s.target->process);

    size_t before = s.relay->tapes[1][0].length;

    CHECK_OK(haul->notify(s.initiator->peer, "done", 4));
    CHECK_POSTED(haul->xfer_post(s.initiator->xfer, NULL));
    CHECK_SOON(s.relay->tapes[1][0].length > before + 8 * KIB);
    linger();
    s.relay->half_open = half_open;
    s.relay->down = true;
    ASK(s.initiator, expect_end, HAUL_ELOST);
    insist(s.initiator, call_release, 0);
    t_thaw(s.target->process);
    ASK(s.target, expect_done, 0);
    linger();
    ASK(s.target, expect_filled, s.target->card.seed);
}

T_CASE(proxy_dies_and_a_released_write_lands_nowhere)
{
    release_a_write_after_the_proxy_dies(false);
}

T_CASE(proxy_dies_unseen_by_the_target_and_a_released_write_lands_nowhere)
{
    release_a_write_after_the_proxy_dies(true);
}

static STEP(look_late)
{
    t_sleep(600 * MS);
    CHECK_OK(haul->agent_progress(me->agent));
    return ends_with(me, arg);
}

/* Each answer to its question is too old by the time it looks again. */
T_CASE(proxy_that_lives_lets_a_target_that_looks_seldom_place_a_write)
{
    struct side *writer = SIDE_HERE("writer", "notify=tcp " PATIENT, .size = 8 * KIB);
    struct side *target = SIDE_APART(
        "target", text_of("%s progress_thread=off", relay_start()->options), .size = 8 * KIB);

    side_load(writer, target);
    ASK(writer, prepare_whole, HAUL_WRITE);
    CHECK_POSTED(ASK(writer, post, 0));
    ASK(target, expect_done, 0);
    ASK(writer, expect_end, HAUL_OK);
    ASK(writer, fill, writer->card.seed + CANARY);
    CHECK_POSTED(ASK(writer, post, 0));
    for (int looks = 1; !ASK(target, look_late, writer->card.seed + CANARY); looks++)
        CHECK_THAT(looks < 5, "nothing was placed in %d looks", looks);
}

static STEP(expect_notifications)
{
    for (int64_t i = 0; i < arg; i++)
        EXPECT_EVENT(me->agent, HAUL_EVENT_NOTIFICATION);
    return 0;
}

/* The proxy's kernel acknowledges them long before the target has them. */
static void notify_and_leave(struct relay *relay)
{
    static const char message[16 * KIB];
    struct scene s = start_behind(relay, 64 * KIB, PATIENT);

    expect_working(s.initiator, s.target);
    s.relay->rate = 2 * MIB;
    for (int i = 0; i < 64; i++)
        CHECK_OK(haul->notify(s.initiator->peer, message, sizeof(message)));
    insist(s.initiator, call_remove, 0);
    ASK(s.target, expect_notifications, 64);
    side_end(s.target);
}

T_CASE(proxy_that_is_slow_loses_no_notification_of_an_agent_that_leaves)
{
    notify_and_leave(relay_start());
}

T_CASE(proxy_that_keeps_the_source_port_loses_no_notification_of_an_agent_that_leaves)
{
    struct relay *relay = relay_start();

    relay->keeps_port = true;
    notify_and_leave(relay);
}

static void count_reconnects(const struct haul_metric *metric, void *count)
{
    if (!strcmp(metric->engine, "tcp") && !strcmp(metric->name, "reconnects"))
        *(uint64_t *)count += metric->value;
}

static uint64_t count_cuts_in_slow_write(struct scene s, uint64_t rate)
{
    uint64_t reconnects = 0;

    expect_working(s.initiator, s.target);
    s.relay->rate = rate;
    ASK(s.initiator, move_whole, HAUL_WRITE);
    ASK(s.target, expect_filled, s.initiator->card.seed);
    CHECK_OK(haul->metrics(s.initiator->agent, count_reconnects, &reconnects));
    side_end(s.target);
    return reconnects;
}

/*
 * Each write must succeed. An overloaded machine may stall the relay itself, and then it is right
 * to replace a stream. So one write in three must go through with no stream cut.
 */
static void write_slowly(size_t size, const char *options, uint64_t rate)
{
    for (int tries = 1; count_cuts_in_slow_write(start(size, options), rate); tries++)
        CHECK_THAT(tries < 3, "streams were cut in each of %d writes", tries);
}

/* The relay serves the first connection that has bytes, so the last waits for all the others. */
T_CASE(proxy_that_is_slow_makes_no_stream_cut_another)
{
    write_slowly(6 * MIB, PATIENT " tcp_streams=16 compression=off", 5 * MIB);
}

T_CASE(proxy_that_is_slow_may_take_longer_than_the_timeout_for_one_request)
{
    write_slowly(MIB, "timeout=1s tcp_streams=1 compression=off", 700 * KIB);
}
