/* A sandbox forbids one system call or one kind of socket. That costs only the path that needs it.
 */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "test/faults/rig/deny.h"
#include "test/faults/rig/isolate.h"
#include "test/faults/rig/steps.h"

#define SIZE (256 * KIB)
#define QUIET "log_level=error"

static STEP(deny_call)
{
    deny((unsigned)arg, ENOSYS);
    return 0;
}

/* Writes from memory of mem_alloc(), and returns whether the engine `local` did it. */
static STEP(write_allocated)
{
    struct t_buf *buf = t_buf(T_SHARED, SIZE, me->card.seed);
    const struct haul_block block = {buf->address, me->far.address, SIZE};

    t_region_at(me->agent, buf, 0, SIZE, 0, NULL);
    me->xfer = t_prepare(me->peer, HAUL_WRITE, &block, 1);
    CHECK_OK(t_run(me->xfer, NULL));
    return !strncmp(t_xfer_info(me->xfer).path, "local/", 6);
}

static STEP(expect_shared_memory_blamed)
{
    CHECK_HAS(t_xfer_info(me->xfer).why, "shared memory");
    return 0;
}

static bool is_served_locally(struct side *initiator, struct side *target)
{
    side_load(initiator, target);
    expect_working(initiator, target);
    ASK(initiator, say_done, 0);
    ASK(target, expect_done, 0);

    bool local = ASK(initiator, write_allocated, 0);

    ASK(target, expect_filled, initiator->card.seed);
    ASK(target, fill, target->card.seed);
    return local;
}

/* `ends` has bit 0 for the initiator and bit 1 for the target. */
static void check_without_shared_memory(unsigned call, int ends)
{
    struct side *initiator =
        SIDE_APART("initiator", QUIET, 0, SIZE, ends & 1 ? deny_call : NULL, call);
    struct side *target = SIDE_APART("target", QUIET, 0, SIZE, ends & 2 ? deny_call : NULL, call);

    t_context("system call %u, ends %d", call, ends);
    if (!is_served_locally(initiator, target))
        ASK(initiator, expect_shared_memory_blamed, 0);
    side_end(initiator);
    side_end(target);
}

T_CASE(sandbox_without_a_call_that_shared_memory_needs)
{
    static const unsigned calls[] = {SYS_memfd_create, SYS_ftruncate, SYS_fcntl, SYS_sendmsg};

    need_seccomp();
    for (size_t i = 0; i < T_COUNT(calls); i++)
        for (int ends = 1; ends <= 3; ends++)
            check_without_shared_memory(calls[i], ends);
}

T_CASE(sandbox_without_other_calls_keeps_the_local_engine)
{
    static const unsigned calls[] = {
        SYS_process_vm_readv,  SYS_process_vm_writev, SYS_membarrier, SYS_mbind, SYS_get_mempolicy,
        SYS_move_pages,        SYS_fallocate,         SYS_madvise,    SYS_msync, SYS_getcpu,
        SYS_sched_setaffinity, SYS_setsockopt};

    need_seccomp();
    for (size_t i = 0; i < T_COUNT(calls); i++) {
        struct side *initiator = SIDE_APART("initiator", QUIET, 0, SIZE, deny_call, calls[i]);
        struct side *target = SIDE_APART("target", QUIET, 0, SIZE, deny_call, calls[i]);

        t_context("system call %u", calls[i]);
        CHECK(is_served_locally(initiator, target));
        side_end(initiator);
        side_end(target);
    }
}

/* AF_INET stands for both families of IP. The agent listens everywhere, as it does by default. */
static STEP(deny_sockets)
{
    deny_family((unsigned)arg, arg == AF_INET6 ? EPERM : EAFNOSUPPORT);
    if (arg == AF_INET)
        deny_family(AF_INET6, EAFNOSUPPORT);
    return unsetenv("HAULWAY_BIND");
}

static void without_each_family(void)
{
    static const struct {
        int family;
        const char *options;
        bool local;
    } cases[] = {{AF_UNIX, QUIET, false},
                 {AF_INET, QUIET, true},
                 {AF_INET6, "notify=tcp", false},
                 {AF_NETLINK, "notify=tcp", false}};

    for (size_t i = 0; i < T_COUNT(cases); i++) {
        struct side *confined =
            SIDE_APART("confined", cases[i].options, 0, SIZE, deny_sockets, cases[i].family);
        struct side *other = SIDE_APART("other", QUIET, 0, SIZE);

        t_context("address family %d", cases[i].family);
        CHECK_EQ(is_served_locally(confined, other), cases[i].local);
        CHECK_EQ(is_served_locally(other, confined), cases[i].local);
        side_end(confined);
        side_end(other);
    }
}

T_CASE(sandbox_without_one_family_of_sockets)
{
    need_seccomp();
    isolate(without_each_family, false);
}
