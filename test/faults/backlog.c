/* The receiver does not read its notifications. */
#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

#define WINDOW MIB
#define OPTIONS "notify_window=1M"

/* Sends until the refusal lasts, and returns how many were taken. Each starts with its number. */
static int64_t flood(struct side *sender, size_t length)
{
    int64_t *message = t_alloc(length + sizeof(*message));

    for (int refusals = 0; refusals < 2;) {
        int status = haul->notify(sender->peer, message, length);

        if (status == HAUL_OK) {
            refusals = 0;
            ++*message;
            CHECK_THAT((size_t)*message * (length + 1) <= 2 * WINDOW, "no back-pressure came");
        } else {
            CHECK_STATUS(status, HAUL_EAGAIN);
            refusals++;
            linger();
        }
    }
    return *message;
}

static STEP(drain)
{
    const struct haul_event *event = NULL;

    for (int64_t i = 0; i < arg; i++) {
        CHECK_OK(haul->event_next(me->agent, t_timeout(), &event));
        CHECK(!event->message_length || !memcmp(event->message, &i, sizeof(i)));
        haul->event_free(event);
    }
    EXPECT_NO_EVENT(me->agent, 10 * MS);
    return 0;
}

static void check_growth(pid_t pid, struct usage before)
{
    int64_t growth = usage_of(pid).resident - before.resident;

    CHECK_THAT(usage_is_inflated() || growth < (int64_t)(4 * WINDOW), "it grew by %" PRId64 " KiB",
               growth / 1024);
}

static void overfill(size_t length, bool frozen)
{
    struct side *sender = SIDE_HERE("sender", OPTIONS);
    struct side *receiver = SIDE_APART("receiver", OPTIONS);

    side_load(sender, receiver);
    expect_working(sender, receiver);

    struct usage before[] = {usage_of(0), usage_of(receiver->process->pid)};

    if (frozen)
        t_freeze(receiver->process);

    int64_t taken = flood(sender, length);

    check_growth(0, before[0]);
    check_growth(receiver->process->pid, before[1]);
    CHECK((size_t)taken * (length + KIB) >= WINDOW / 2);
    if (frozen)
        t_thaw(receiver->process);
    expect_working(sender, receiver);
    ASK(receiver, drain, taken);
    CHECK_SOON(haul->notify(sender->peer, "done", 4) == HAUL_OK);
    ASK(receiver, expect_done, 0);
    side_end(receiver);
}

T_CASE(backlog_of_long_messages)
{
    overfill(16 * KIB, false);
}

T_CASE(backlog_of_empty_messages)
{
    overfill(0, false);
}

T_CASE(backlog_at_a_frozen_receiver)
{
    overfill(100, true);
}

T_CASE(backlog_refuses_a_post_whole)
{
    struct side *sender = SIDE_HERE("sender", OPTIONS);
    struct side *receiver = SIDE_APART("receiver", OPTIONS);

    side_load(sender, receiver);

    int64_t taken = flood(sender, 0);

    ASK(sender, prepare_whole, HAUL_WRITE);
    CHECK_STATUS(ASK(sender, post, 0), HAUL_EAGAIN);
    ASK(receiver, drain, taken);
    ASK(receiver, expect_unannounced, 0);
    ASK(receiver, expect_filled, receiver->card.seed);
    CHECK_SOON(ASK(sender, post, 0) != HAUL_EAGAIN);
    ASK(receiver, expect_done, 0);
    ASK(receiver, expect_filled, sender->card.seed);
}

/* Its application is late, but the agent answers: it must not pass for a silent one. */
T_CASE(backlog_is_no_silence)
{
    int64_t timeout = 500 * MS * t_config.scale;
    struct side *sender = SIDE_HERE("sender", text_of(OPTIONS " timeout=%" PRId64 "us", timeout));
    struct side *receiver = SIDE_APART("receiver", OPTIONS);

    side_load(sender, receiver);

    int64_t taken = flood(sender, KIB);

    t_sleep(timeout * 3 / 2);
    CHECK_EQ(t_peer_info(sender->peer).state, HAUL_PEER_CONNECTED);
    ASK(receiver, drain, taken);
}
