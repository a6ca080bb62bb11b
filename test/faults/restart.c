/* A new process takes a dead one's name, port, addresses and PID. */
#include <sys/personality.h>

#include "test/faults/rig/isolate.h"
#include "test/faults/rig/port.h"
#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

/* Without address randomisation, the heir's buffer tends to lie where the dead one's did. */
static struct side *start_twin(unsigned port)
{
    int saved = personality(0xffffffff);

    /* ThreadSanitizer ignores the random address that the local engine asks for its guard page. */
    if (!usage_has_tsan())
        personality((unsigned)saved | ADDR_NO_RANDOMIZE);

    struct side *twin =
        SIDE_APART("twin", text_of("bind=127.0.0.1:%u", port), HAUL_AGENT_PEER_EVENTS);

    personality((unsigned)saved);
    return twin;
}

static STEP(own_peer)
{
    return (int64_t)me->peer;
}

static STEP(expect_failure)
{
    int status = haul->xfer_wait(me->xfer, 2 * SECOND * t_config.scale);

    CHECK_STATUS(status, HAUL_ELOST);
    return 0;
}

/* The initiator's last transfer is one for the dead side. */
static void check_heir_untouched(struct side *initiator, struct side *dead, struct side *heir)
{
    int64_t old_peer = ASK(initiator, own_peer, 0);

    ASK(initiator, expect_failure, 0);
    ASK(initiator, post, 0);
    ASK(initiator, expect_failure, 0);
    side_load(initiator, dead);
    ASK(initiator, post, 0);
    ASK(initiator, expect_failure, 0);
    ASK(heir, expect_filled, heir->card.seed);
    ASK(heir, expect_no_event, 0);
    ASK(heir, expect_unannounced, 0);

    side_load(initiator, heir);
    CHECK(ASK(initiator, own_peer, 0) != old_peer);
    expect_working(initiator, heir);
    ASK(initiator, post, 0);
    ASK(initiator, expect_failure, 0);
    ASK(heir, expect_filled, heir->card.seed);
}

static void reuse_pid(pid_t pid)
{
    FILE *file = fopen("/proc/sys/kernel/ns_last_pid", "we");

    CHECK_THAT(file, "ns_last_pid: %m");
    fprintf(file, "%d", pid - 1);
    CHECK_THAT(!fclose(file), "ns_last_pid: %m");
}

/* The writer sleeps through the restart, and wakes in the middle of its transfer. */
static void restart_behind_writer(bool same_pid)
{
    unsigned port = port_reserve();
    struct side *writer = SIDE_APART("writer");
    struct side *dead = start_twin(port);
    pid_t pid = dead->process->pid;

    side_load(writer, dead);
    start_endless(writer, dead, HAUL_WRITE);
    t_freeze(writer->process);
    t_kill(dead->process);
    if (same_pid)
        reuse_pid(pid);

    struct side *heir = start_twin(port);

    CHECK(!same_pid || heir->process->pid == pid);
    t_thaw(writer->process);
    check_heir_untouched(writer, dead, heir);
}

T_CASE(restart_under_same_name_and_port)
{
    restart_behind_writer(false);
}

static void restart_with_same_pid(void)
{
    restart_behind_writer(true);
}

T_CASE(restart_under_same_pid)
{
    if (!shell_works("test -e /proc/sys/kernel/ns_last_pid"))
        t_skip("this kernel cannot choose the next PID");
    isolate(restart_with_same_pid, true);
}

/* The heir's first notification must not pass for a repeat of the dead one's. */
T_CASE(restart_of_a_sender)
{
    struct side *target = SIDE_HERE("target");
    unsigned port = port_reserve();
    int64_t last = 0;

    for (int life = 0; life < 3; life++) {
        struct side *sender = start_twin(port);

        side_load(sender, target);
        expect_working(sender, target);
        ASK(sender, say_done, 0);

        int64_t visitor = ASK(target, expect_done, 0);

        CHECK(visitor != last);
        last = visitor;
        t_kill(sender->process);
    }
    EXPECT_NO_EVENT(target->agent, 0);
}
