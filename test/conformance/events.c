/* The ways to hear of things: a wait, a descriptor, a callback; and the optional events. */
#include "test/conformance/suite.h"

#include <sched.h>
#include <stdatomic.h>

T_PAIR(event_waits_time_out_and_wake)
{
    struct t_link link = stalled_link(4096, 0, "spin=0");
    const struct haul_event *event;
    haul_xfer_t xfer;
    int64_t start = t_now();

    if (!t_initiator) {
        CHECK_OK(haul->event_next(link.agent, HAUL_FOREVER, &event));
        CHECK_STR(event->message, "woken");
        haul->event_free(event);
        return;
    }
    CHECK_STATUS(haul->event_next(link.agent, 0, &event), HAUL_PENDING);
    CHECK_STATUS(haul->event_next(link.agent, QUIET, &event), HAUL_PENDING);
    CHECK(t_now() - start >= QUIET);
    xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, 4096);
    CHECK_POSTED(haul->xfer_post(xfer, T_NOTIFY("woken")));
    start = t_now();
    CHECK_STATUS(haul->xfer_wait(xfer, 0), HAUL_PENDING);
    CHECK_STATUS(haul->xfer_wait(xfer, QUIET), HAUL_PENDING);
    CHECK(t_now() - start >= QUIET);
    t_thaw(t_other);
    CHECK_OK(haul->xfer_wait(xfer, HAUL_FOREVER));
}

/* Only a poll that follows the last event closely may skip the progress loop. */
T_PAIR(event_poll_after_a_pause_makes_progress)
{
    struct t_link link = t_link(t_other, 4096, 0, t_initiator ? NULL : "progress_thread=off");
    const struct haul_event *event;

    for (int round = 0; round < 3; round++) {
        if (t_initiator)
            CHECK_OK(haul->notify(link.peer, "next", 4));
        if (!t_initiator && !round)
            EXPECT_MESSAGE(link.agent, "next");
        t_barrier(t_other);
        if (!t_initiator && round) {
            t_sleep(QUIET);
            CHECK_OK(haul->event_next(link.agent, 0, &event));
            CHECK_STR(event->message, "next");
            haul->event_free(event);
        }
        t_barrier(t_other);
    }
}

/* Both ends sleep in every round, with pauses that make a wake-up race with going to sleep. */
T_PAIR(event_no_wake_up_is_lost)
{
    struct t_link link = t_link(t_other, 4096, 0, "spin=0");
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 8, 8);
    uint64_t random = own_seed();

    for (size_t round = 0; round < t_scaled(300); round++) {
        int64_t until = t_now() + (int64_t)(t_random(&random) % 60);

        if (!t_initiator)
            EXPECT_MESSAGE(link.agent, "ball");
        while (t_now() < until)
            ;
        CHECK_OK(t_run(xfer, T_NOTIFY("ball")));
        if (t_initiator)
            EXPECT_MESSAGE(link.agent, "ball");
    }
}

T_PAIR(event_for_each_post_that_asks)
{
    static const size_t lengths[] = {0, 8, MIB};
    struct t_link link = t_link(t_other, MIB, 0, NULL);

    for (size_t i = 0; i < T_COUNT(lengths) && t_initiator; i++) {
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_READ, 0, 0, lengths[i]);

        for (uint64_t tag = 1; tag <= 2; tag++) {
            const struct haul_event *event;

            CHECK_POSTED(
                haul->xfer_post(xfer, T_POST(.flags = HAUL_POST_EVENT, .user_data = ~tag)));
            event = EXPECT_EVENT(link.agent, HAUL_EVENT_XFER_DONE);
            CHECK_BYTES(link.buf, 0, lengths[i], T_TARGET_SEED, 0);
            CHECK_EQ(event->xfer, xfer);
            CHECK_EQ(event->peer, link.peer);
            CHECK_EQ(event->user_data, ~tag);
            CHECK_EQ(event->status, HAUL_OK);
            CHECK_STR(event->reason, "");
            CHECK_OK(haul->xfer_check(xfer));
        }
        CHECK_OK(t_run(xfer, NULL));
    }
    EXPECT_NO_EVENT(link.agent, QUIET);
}

static void take_ready(haul_agent_t agent, int fd, uint32_t type)
{
    const struct haul_event *event;

    CHECK(t_is_readable(fd, t_timeout()));
    CHECK_OK(haul->event_next(agent, 0, &event));
    CHECK_EQ(event->type, type);
    haul->event_free(event);
}

T_PAIR(event_fd_is_readable_while_there_are_events)
{
    struct t_link link = t_link(t_other, MIB, 0, NULL);
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, MIB / 2, MIB / 2);
    int fd = -1;

    /* The first round's events come before anyone has asked for the descriptor. */
    for (size_t round = 0; round < 3; round++) {
        say(link.peer, "first");
        say(link.peer, "second");
        if (!round) {
            t_sleep(QUIET);
            CHECK_OK(haul->event_fd(link.agent, &fd));
        }
        take_ready(link.agent, fd, HAUL_EVENT_NOTIFICATION);
        take_ready(link.agent, fd, HAUL_EVENT_NOTIFICATION);
        CHECK(!t_is_readable(fd, 0));
        CHECK_POSTED(haul->xfer_post(xfer, T_POST(.flags = HAUL_POST_EVENT)));
        take_ready(link.agent, fd, HAUL_EVENT_XFER_DONE);
        CHECK(!t_is_readable(fd, 0));
        t_barrier(t_other);
    }
}

struct relay {
    struct t_link link;
    atomic_ulong heard, done;
};

/* Answers notification n with a transfer that it waits for, and releases when its event comes. */
static void answer(const struct haul_event *event, void *arg)
{
    struct relay *relay = arg;
    uint64_t number;
    haul_xfer_t xfer;

    if (event->type == HAUL_EVENT_XFER_DONE) {
        CHECK_EQ(event->status, HAUL_OK);
        CHECK_OK(haul->xfer_release(event->xfer));
        relay->done++;
        return;
    }
    CHECK_EQ(event->message_length, sizeof(number));
    memcpy(&number, event->message, sizeof(number));
    CHECK_EQ(number, relay->heard++);
    xfer = t_prepare_one(&relay->link, HAUL_WRITE, number * KIB, number * KIB, KIB);
    CHECK_OK(t_run(xfer, T_POST(.flags = HAUL_POST_NOTIFY | HAUL_POST_EVENT)));
}

T_PAIR(event_callback_posts_the_answer)
{
    enum { ROUNDS = 50 };
    struct relay relay = {t_link(t_other, ROUNDS * KIB, 0, NULL)};
    struct t_link *link = &relay.link;

    if (t_initiator) {
        for (uint64_t number = 0; number < ROUNDS; number++)
            CHECK_OK(haul->notify(link->peer, &number, sizeof(number)));
        for (size_t i = 0; i < ROUNDS; i++)
            EXPECT_MESSAGE(link->agent, "");
        CHECK_FILLED(link->buf, T_TARGET_SEED);
        t_barrier(t_other);
        say(link->peer, "queued again");
        return;
    }
    CHECK_OK(haul->event_callback(link->agent, answer, &relay));
    CHECK_SOON(relay.done == ROUNDS);
    CHECK_OK(haul->event_callback(link->agent, NULL, NULL));
    t_barrier(t_other);
    EXPECT_MESSAGE(link->agent, "queued again");
}

static void release_it(const struct haul_event *event, void *released)
{
    CHECK_OK(haul->xfer_release(event->xfer));
    ++*(atomic_ulong *)released;
}

/* The release can come before the post has returned, which must not make that an error. */
T_PAIR(event_callback_releases_what_another_thread_posts)
{
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY, "spin=0");
    atomic_ulong released = 0;

    if (!t_initiator)
        return;
    CHECK_OK(haul->event_callback(link.agent, release_it, &released));
    for (size_t i = 0; i < t_scaled(300); i++) {
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, i % 2 * 8);

        CHECK_POSTED(haul->xfer_post(xfer, T_POST(.flags = HAUL_POST_EVENT)));
        while (released <= i)
            sched_yield();
    }
    CHECK_OK(haul->event_callback(link.agent, NULL, NULL));
}

struct slow_call {
    haul_agent_t agent;
    atomic_int began, ended;
};

static void ignore_fact(const char *section, const char *item, const char *key, const char *value,
                        void *arg)
{
}

static void linger(const struct haul_event *event, void *arg)
{
    struct slow_call *call = arg;

    CHECK_STATUS(haul->agent_destroy(call->agent), HAUL_ESTATE);
    CHECK_STATUS(haul->event_callback(call->agent, NULL, NULL), HAUL_ESTATE);
    call->began++;
    t_sleep(QUIET);
    /* The calls may be refused by now, but must not wait for the thread that waits for us. */
    haul->describe(call->agent, ignore_fact, NULL);
    haul->metrics_text(call->agent, NULL, &(size_t){0});
    call->ended++;
}

T_CASE(event_callback_has_ended_when_it_is_stopped)
{
    for (int by_destroying = 0; by_destroying <= 1; by_destroying++) {
        struct slow_call call = {t_agent(NULL, 0, NULL)};

        CHECK_OK(haul->event_callback(call.agent, linger, &call));
        say(t_load(call.agent, t_export(call.agent, NULL)), "to myself");
        CHECK_SOON(call.began);
        CHECK_OK(by_destroying ? haul->agent_destroy(call.agent)
                               : haul->event_callback(call.agent, NULL, NULL));
        CHECK_EQ(call.ended, 1);
    }
}

struct stuck_call {
    haul_agent_t agent;
    const struct t_buf *counter; /* or NULL, to wait for a region */
    atomic_int began;
};

static void wait_in_vain(const struct haul_event *event, void *arg)
{
    struct haul_region_info info = {.size = sizeof(info)};
    struct stuck_call *call = arg;

    call->began++;
    if (call->counter)
        CHECK(haul->counter_wait(call->agent, t_at(call->counter, 0), 1, t_timeout() / 4) < 0);
    else
        CHECK_STATUS(haul->peer_lookup(event->peer, "absent", t_timeout() / 4, &info), HAUL_ESTATE);
}

T_CASE(event_callback_that_waits_does_not_hold_up_destruction)
{
    struct t_buf *counter = t_buf(T_HOST, 8, 0);

    for (int on_counter = 0; on_counter <= 1; on_counter++) {
        struct stuck_call call = {t_agent(NULL, 0, NULL), on_counter ? counter : NULL};

        t_region(call.agent, counter);
        CHECK_OK(haul->event_callback(call.agent, wait_in_vain, &call));
        say(t_load(call.agent, t_export(call.agent, NULL)), "to myself");
        CHECK_SOON(call.began);
        t_sleep(QUIET);
        CHECK_OK(haul->agent_destroy(call.agent));
    }
}

T_CASE(event_outlives_its_agent)
{
    haul_agent_t agent = t_agent("short-lived", 0, NULL);
    const struct haul_event *event;

    say(t_load(agent, t_export(agent, NULL)), "kept");
    event = EXPECT_EVENT(agent, HAUL_EVENT_NOTIFICATION);
    CHECK_OK(haul->agent_destroy(agent));
    CHECK_EQ(event->size, sizeof(*event));
    CHECK_STR(event->message, "kept");
    CHECK_STR(event->peer_name, "short-lived");
    CHECK_STR(event->reason, "");
}
