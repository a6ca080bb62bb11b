/* The TCP notify connection breaks while both agents live. */
#include "test/faults/rig/relay.h"
#include "test/faults/rig/steps.h"

#define LONGEST (3 * KIB)

static struct relay *start_relay(void)
{
    if (!strcmp(t_config.engine, "local"))
        t_skip("the local engine does not work with notify=tcp");
    return relay_start();
}

static size_t make_message(char *message, int64_t number)
{
    uint64_t state = (uint64_t)number;
    size_t length = sizeof(number) + t_random(&state) % (LONGEST - sizeof(number));

    t_pattern(message, length, (uint64_t)number + 1, 0);
    memcpy(message, &number, sizeof(number));
    return length;
}

static haul_peer_t expect_number(haul_agent_t agent, int64_t number)
{
    const struct haul_event *event = NULL;
    char want[LONGEST];
    size_t length = make_message(want, number);
    int64_t got;

    CHECK_OK(haul->event_next(agent, t_timeout(), &event));
    CHECK(event->message_length >= sizeof(got));
    memcpy(&got, event->message, sizeof(got));
    CHECK_EQ(got, number);
    CHECK_EQ(event->message_length, length);
    CHECK(!memcmp(event->message, want, length));

    haul_peer_t peer = event->peer;

    haul->event_free(event);
    return peer;
}

static void send_number(haul_peer_t peer, int64_t number)
{
    char message[LONGEST];

    CHECK_OK(haul->notify(peer, message, make_message(message, number)));
}

static STEP(echo)
{
    for (int64_t i = 0; i < arg; i++)
        send_number(expect_number(me->agent, i), i);
    return 0;
}

static void echo_through_breaks(bool half_open)
{
    struct relay *relay = start_relay();
    struct side *sender = SIDE_HERE("sender", "notify=tcp");
    struct side *mirror = SIDE_APART("mirror", relay->options);
    const int64_t count = 600, ahead = 20;

    relay->lifetime = 128 * KIB;
    relay->half_open = half_open;
    side_load(sender, mirror);
    side_order(mirror, echo, count);
    for (int64_t i = 0; i < count + ahead; i++) {
        if (i < count)
            send_number(sender->peer, i);
        if (i >= ahead)
            expect_number(sender->agent, i - ahead);
    }
    side_answer(mirror);
    CHECK(relay->breaks >= 10);
    linger();
    ASK(sender, expect_unannounced, 0);
    ASK(mirror, expect_unannounced, 0);
    side_end(mirror);
}

T_CASE(resume_loses_and_doubles_nothing)
{
    echo_through_breaks(false);
}

T_CASE(resume_replaces_a_half_open_connection)
{
    echo_through_breaks(true);
}

static STEP(expect_count)
{
    CHECK_EQ(t_counter(me->agent, me->counter, 0), arg);
    return 0;
}

/* Lives so short that they also break the handshake, and the engine's own set-up. */
T_CASE(resume_under_transfers)
{
    struct relay *relay = start_relay();
    struct side *writer = SIDE_HERE("writer", "notify=tcp", .size = 64 * KIB);
    struct side *target = SIDE_APART("target", relay->options, .size = 64 * KIB);

    relay->lifetime = 2 * KIB;
    side_load(writer, target);
    ASK(writer, prepare_whole, HAUL_WRITE);
    for (int round = 1; round <= 40; round++) {
        ASK(writer, fill, round);
        CHECK_POSTED(ASK(writer, post, 0));
        for (int i = 0; i < 10; i++)
            ASK(writer, say_done, 0);
        for (int i = 0; i < 11; i++)
            ASK(target, expect_done, 0);
        ASK(target, expect_filled, round);
        ASK(target, expect_count, round);
        ASK(writer, expect_end, HAUL_OK);
    }
    CHECK(relay->breaks >= 3);
    side_end(target);
}

T_CASE(resume_after_brief_refusal)
{
    struct relay *relay = start_relay();
    struct side *sender = SIDE_HERE("sender", "notify=tcp", HAUL_AGENT_PEER_EVENTS);
    struct side *mirror = SIDE_APART("mirror", relay->options);

    side_load(sender, mirror);
    EXPECT_EVENT(sender->agent, HAUL_EVENT_PEER_ARRIVED);
    relay->down = true;
    CHECK_SOON(relay->breaks);
    send_number(sender->peer, 0);
    t_sleep(100 * MS);
    relay->down = false;
    ASK(mirror, echo, 1);
    expect_number(sender->agent, 0);
    EXPECT_NO_EVENT(sender->agent, 0);
    side_end(mirror);
}

T_CASE(resume_gives_up_and_a_reload_reconnects)
{
    struct relay *relay = start_relay();
    struct side *sender = SIDE_HERE("sender", "notify=tcp", HAUL_AGENT_PEER_EVENTS);
    struct side *mirror = SIDE_APART("mirror", relay->options);

    side_load(sender, mirror);
    ASK(sender, say_done, 0);
    ASK(mirror, expect_done, 0);
    relay->down = true;
    await_event(sender->agent, HAUL_EVENT_PEER_LOST);
    relay->down = false;
    side_load(sender, mirror);
    expect_working(sender, mirror);
    send_number(sender->peer, 0);
    ASK(mirror, echo, 1);
    ASK(mirror, expect_unannounced, 0);
    side_end(mirror);
}
