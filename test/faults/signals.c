/* The host takes signals. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "test/faults/rig/steps.h"

static atomic_uint ticks;

static void count_tick(int number)
{
    ticks++;
}

/* Without SA_RESTART, so that system calls fail with EINTR. An `arg` of 0 ends it. */
static STEP(tick_every)
{
    struct sigaction action = {.sa_handler = count_tick};

    CHECK(!sigaction(SIGALRM, &action, NULL));
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, arg}, {0, arg}}, NULL));
    return ticks;
}

static STEP(wait_in_vain)
{
    int64_t start = t_now();

    EXPECT_NO_EVENT(me->agent, 30 * MS);
    CHECK_STATUS(haul->counter_wait(me->agent, t_at(me->counter, 0), UINT64_MAX, 30 * MS),
                 HAUL_PENDING);
    CHECK(t_now() - start >= 60 * MS);
    return 0;
}

T_CASE(signals_interrupt_nothing)
{
    int64_t period = 200 * (int64_t)t_config.scale;
    struct side *initiator = SIDE_APART("initiator", "spin=0", .before = tick_every, period);
    struct side *target = SIDE_APART("target", "spin=0", .before = tick_every, period);

    side_load(initiator, target);
    ASK(initiator, prepare_whole, HAUL_WRITE);
    for (size_t i = 0; i < t_scaled(10); i++) {
        side_order(target, expect_done, 0);
        CHECK_POSTED(ASK(initiator, post, 0));
        ASK(initiator, expect_end, HAUL_OK);
        side_answer(target);
        expect_working(initiator, target);
    }
    ASK(target, wait_in_vain, 0);
    CHECK(ASK(initiator, tick_every, 0) > 10);
    CHECK(ASK(target, tick_every, 0) > 10);
}

static STEP(let_sigpipe_kill)
{
    signal(SIGPIPE, SIG_DFL);
    return 0;
}

static STEP(send_until_lost)
{
    char *message = t_alloc(64 * KIB);

    post(me, 0);
    CHECK_SOON((haul->notify(me->peer, message, 64 * KIB), haul->agent_progress(me->agent),
                t_peer_info(me->peer).state == HAUL_PEER_LOST));
    return 0;
}

/* With no progress thread, which blocks signals, the host's own thread writes to the sockets. */
T_CASE(signals_sigpipe_is_not_raised)
{
    struct side *sender = SIDE_APART("sender", "progress_thread=off", .before = let_sigpipe_kill);
    struct side *victim = SIDE_APART("victim");

    side_load(sender, victim);
    expect_working(sender, victim);
    ASK(sender, prepare_whole, HAUL_WRITE);
    t_kill(victim->process);
    ASK(sender, send_until_lost, 0);
    side_end(sender);
}
