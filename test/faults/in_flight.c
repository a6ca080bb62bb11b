/* How much the TCP engine has in flight, and the memory and descriptors that this takes. */
#include <sys/resource.h>
#include <unistd.h>

#include "test/faults/rig/relay.h"
#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

#define SIZE (40 * MIB)
/* More than a short path gets. */
#define MUCH (16 * MIB)
#define FILES 128
#define SENDERS 8

struct scene {
    struct relay *relay;
    struct side *initiator;
    struct side *target;
};

/* The kernel sees a round trip of microseconds, whatever the relay's delay. */
static struct scene start(int64_t delay)
{
    struct scene s = {relay_start()};

    s.relay->answer_delay = delay;
    s.initiator = SIDE_APART("initiator", "notify=tcp engine=tcp tcp_streams=1", .size = SIZE);
    s.target = SIDE_APART("target", s.relay->options, .size = SIZE);
    side_load(s.initiator, s.target);
    return s;
}

/* The relay counts from 0 what the initiator then sends without an answer. */
static void write_unanswered(struct scene s)
{
    s.relay->drops_answers = true;
    s.relay->data_sent = 0;
    ASK(s.initiator, prepare_whole, HAUL_WRITE);
    ASK(s.initiator, post, 0);
}

T_CASE(in_flight_grows_on_a_long_path_and_its_memory_does_not)
{
    /* A sanitizer lowers the rate, so only a longer path holds as much. */
    struct scene s = start((usage_is_inflated() ? 500 : 150) * MS);
    int64_t resident = usage_of(s.initiator->process->pid).resident;

    ASK(s.initiator, move_whole, HAUL_WRITE);
    ASK(s.target, expect_filled, s.initiator->card.seed);
    write_unanswered(s);
    CHECK_SOON(s.relay->data_sent > MUCH);
    CHECK(usage_is_inflated() ||
          usage_of(s.initiator->process->pid).resident < resident + (int64_t)MUCH);
    t_kill(s.initiator->process);
}

T_CASE(in_flight_stays_small_on_a_short_path)
{
    struct scene s = start(0);

    ASK(s.initiator, move_whole, HAUL_WRITE);
    write_unanswered(s);
    CHECK_SOON(s.relay->data_sent > 4 * MIB);
    t_sleep(200 * MS);
    CHECK(s.relay->data_sent < MUCH);
    t_kill(s.initiator->process);
}

static STEP(limit_descriptors)
{
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){FILES, FILES});
}

static STEP(use_descriptors_up_to)
{
    for (int fd = 0; fd < arg;)
        CHECK((fd = dup(STDERR_FILENO)) >= 0);
    return 0;
}

static int64_t descriptors_of(const struct side *side)
{
    return usage_of(side->process->pid).descriptors;
}

static struct side *new_sender(struct side *target)
{
    struct side *sender =
        SIDE_HERE("sender", "notify=tcp engine=tcp tcp_streams=32", .size = 4 * MIB);

    side_load(sender, target);
    ASK(sender, move_whole, HAUL_WRITE);
    return sender;
}

/* Each sender has a link and one stream. The rest are spare. */
static int64_t spare_streams_after_a_round(struct side *target, struct side **senders, int64_t base)
{
    for (int i = 0; i < SENDERS; i++)
        ASK(senders[i], move_whole, HAUL_WRITE);

    int64_t spare = descriptors_of(target) - base - 2 * SENDERS;

    CHECK(spare <= FILES / 4);
    return spare;
}

T_CASE(spare_streams_take_a_quarter_of_the_descriptors_and_give_them_back)
{
    struct side *target = SIDE_APART("target", "notify=tcp", 0, 4 * MIB, limit_descriptors);
    struct side *senders[SENDERS];
    int64_t base = descriptors_of(target);

    for (int i = 0; i < SENDERS; i++)
        senders[i] = new_sender(target);
    for (int turn = 0; turn < 2; turn++) {
        CHECK_SOON(spare_streams_after_a_round(target, senders, base) > FILES / 8);
        if (!turn)
            CHECK_SOON(descriptors_of(target) == base + 2 * SENDERS);
    }
    expect_working(new_sender(target), target);
}

T_CASE(spare_streams_are_refused_where_descriptors_are_short)
{
    struct side *target = SIDE_APART("target", "notify=tcp", 0, 4 * MIB, limit_descriptors);

    ASK(target, use_descriptors_up_to, FILES * 3 / 4);

    int64_t base = descriptors_of(target);

    expect_working(new_sender(target), target);
    linger();
    CHECK_EQ(descriptors_of(target), base + 2);
}
