/* The host forks. */
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

static void use_inherited_handles(const struct side *me)
{
    const struct haul_event *event;

    CHECK_STATUS(haul->notify(me->peer, "done", 4), HAUL_ESTALE);
    CHECK_STATUS(haul->xfer_cancel(me->xfer), HAUL_ESTALE);
    CHECK_STATUS(haul->event_next(me->agent, 0, &event), HAUL_ESTALE);
    CHECK_STATUS(haul->region_deregister(me->region), HAUL_ESTALE);
    CHECK_STATUS(haul->agent_destroy(me->agent), HAUL_ESTALE);
}

static void check_child(pid_t pid)
{
    int status;

    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid);
    CHECK_EQ(status, 0);
}

/* The library's threads hold its locks at the moment of some of these forks. */
T_CASE(fork_in_transfer)
{
    struct side *parent = SIDE_HERE("parent");
    struct side *target = SIDE_APART("target");

    side_load(parent, target);
    start_endless(parent, target, HAUL_WRITE);
    for (size_t i = 0; i < t_scaled(10); i++) {
        pid_t pid = fork();

        if (!pid) {
            use_inherited_handles(parent);
            _exit(0);
        }
        check_child(pid);
    }
    CHECK_STATUS(haul->xfer_check(parent->xfer), HAUL_PENDING);
    insist(parent, call_cancel, 0);
    ASK(target, expect_unannounced, 0);
    expect_working(parent, target);
}

T_CASE(fork_and_make_a_new_agent)
{
    if (usage_is_inflated() || t_memory() == T_CUDA || strcmp(t_config.engine, "local"))
        t_skip("sanitizers, CUDA and network libraries do not work in a forked child");

    struct side *parent = SIDE_HERE("parent");
    struct side *target = SIDE_APART("target");

    side_load(parent, target);
    expect_working(parent, target);
    ASK(parent, prepare_whole, HAUL_WRITE);

    pid_t pid = fork();

    if (!pid) {
        struct side *child = SIDE_HERE("child");

        side_load(child, target);
        expect_working(child, target);
        use_inherited_handles(parent);

        /* The parent's memory is not the child's, though the addresses are the same. */
        side_load(child, parent);
        ASK(child, fill, target->card.seed + CANARY);
        ASK(child, move_whole, HAUL_WRITE);
        _exit(0);
    }
    check_child(pid);
    ASK(parent, expect_filled, target->card.seed + CANARY);
    expect_working(parent, target);
}

/* The child lives until the case closes the side channel, which it has inherited. */
static STEP(leave_a_child)
{
    /* The bare system call runs no fork handlers, so that child keeps the agent's sockets open. */
    pid_t pid = arg ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
    char byte;

    if (!pid)
        syscall(SYS_exit_group, syscall(SYS_read, t_other->fd, &byte, 1) != 0);
    CHECK(pid > 0);
    return 0;
}

T_CASE(fork_does_not_hide_a_death)
{
    struct side *survivor = SIDE_HERE("survivor");
    struct side *victim = SIDE_APART("victim");

    side_load(survivor, victim);
    expect_working(survivor, victim);
    side_load(victim, survivor);
    start_endless(victim, survivor, HAUL_WRITE);
    ASK(victim, leave_a_child, 0);
    t_kill(victim->process);

    int64_t killed = t_now();

    CHECK_SOON(t_peer_info(survivor->peer).state == HAUL_PEER_LOST);
    insist(survivor, call_deregister, 0);
    CHECK(t_now() - killed < SECOND * t_config.scale);
}

/* A dying process loses its memory a moment before its sockets close. Here they never do. */
T_CASE(fork_leaves_a_lane_to_find_the_death)
{
    if (strcmp(t_config.path, "local/process_vm") != 0)
        t_skip("only process_vm hears of a death before the link does");

    struct side *survivor = SIDE_HERE("survivor");
    struct side *victim = SIDE_APART("victim");

    side_load(survivor, victim);
    start_endless(survivor, victim, HAUL_WRITE);
    ASK(victim, leave_a_child, 1);
    t_kill(victim->process);
    ASK(survivor, expect_end, HAUL_ELOST);
    CHECK_EQ(t_peer_info(survivor->peer).state, HAUL_PEER_LOST);
}
