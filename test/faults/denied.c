/* A container takes away what the fastest path needs. The agent falls back, and says why. */
#include <errno.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "test/faults/rig/deny.h"
#include "test/faults/rig/isolate.h"
#include "test/faults/rig/steps.h"

static STEP(deny_process_vm)
{
    deny(SYS_process_vm_readv, (int)arg);
    deny(SYS_process_vm_writev, (int)arg);
    return 0;
}

static STEP(deny_shared_memory)
{
    deny(SYS_memfd_create, ENOMEM);
    return 0;
}

/* Going past this limit raises SIGXFSZ, which kills, and it covers nameless memory too. */
static STEP(limit_shared_memory)
{
    /* It would also hit the log that this process writes to. */
    CHECK(freopen("/dev/null", "w", stdout) && freopen("/dev/null", "w", stderr));
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)arg, (rlim_t)arg}));
    return 0;
}

/* A one-sided transfer of private memory has no path but process_vm. */
static STEP(run_one_sided)
{
    struct haul_block block = {me->buf->address, me->far.address, me->buf->size};
    struct haul_xfer_params params = {
        sizeof(params), HAUL_XFER_ONE_SIDED, HAUL_WRITE, 0, &block, 1};

    CHECK_OK(haul->xfer_prepare(me->peer, &params, &me->xfer));
    return t_run(me->xfer, NULL);
}

static STEP(expect_process_vm_refused)
{
    CHECK_ERROR(run_one_sided(me, 0), HAUL_ENOPATH, "local/process_vm");
    printf("      %s\n", haul->last_error());
    return 0;
}

static void check_falls_back(struct side *initiator, struct side *target)
{
    side_load(initiator, target);
    expect_working(initiator, target);
    ASK(initiator, expect_process_vm_refused, 0);
    ASK(target, expect_filled, target->card.seed);
}

#define LOCAL "engine=local"

T_CASE(denied_process_vm)
{
    need_seccomp();
    check_falls_back(SIDE_APART("confined", LOCAL, .before = deny_process_vm, EPERM),
                     SIDE_HERE("free", LOCAL));
    check_falls_back(SIDE_APART("confined", LOCAL, .before = deny_process_vm, ENOSYS),
                     SIDE_HERE("free", LOCAL));
}

/* The transfer that meets the denial may fail. Later ones must not. */
T_CASE(denied_process_vm_after_use)
{
    need_seccomp();

    struct side *confined = SIDE_APART("confined", LOCAL);
    struct side *target = SIDE_HERE("free", LOCAL);

    side_load(confined, target);
    if (ASK(confined, run_one_sided, 0) == HAUL_ENOPATH)
        t_skip("this machine denies process_vm from the start");
    ASK(target, fill, target->card.seed);
    ASK(confined, deny_process_vm, EPERM);
    CHECK(ASK(confined, run_one_sided, 0) < 0);
    check_falls_back(confined, target);
}

T_CASE(denied_by_pid_namespace)
{
    static const char *const wrapper[] = {"unshare", "--pid", "--kill-child", "--mount-proc", NULL};

    if (!shell_works("unshare --pid --kill-child --mount-proc true"))
        t_skip("it needs the right to make a PID namespace");

    /* Each is process 1 to itself. */
    struct side *one = SIDE_APART("one", LOCAL, .wrapper = wrapper);
    struct side *two = SIDE_APART("two", LOCAL, .wrapper = wrapper);
    struct side *outside = SIDE_HERE("outside", LOCAL);

    check_falls_back(one, two);
    check_falls_back(two, outside);
    side_load(outside, one);
    expect_working(outside, one);
    start_endless(two, outside, HAUL_WRITE);
    t_kill(two->process);
    insist(outside, call_deregister, 0);
}

T_CASE(denied_to_another_user)
{
    if (!shell_works("test \"$(id -u)\" = 0 && setpriv --reuid=65534 true"))
        t_skip("only root can become another user");

    struct side *nobody = SIDE_APART("nobody", LOCAL, .before = become_nobody);
    struct side *root = SIDE_HERE("root", LOCAL);

    check_falls_back(nobody, root);
    side_load(root, nobody);
    expect_working(root, nobody);
}

/* Reads the start of the peer's buffer, and says whether the peer let it map that. */
static STEP(may_map)
{
    const struct haul_block block = {me->buf->address, me->far.address, 4 * KIB};

    me->xfer = t_prepare(me->peer, HAUL_READ, &block, 1);
    CHECK_OK(t_run(me->xfer, NULL));
    CHECK_BYTES(me->buf, 0, 4 * KIB, me->far.seed, 0);

    struct haul_xfer_info info = t_xfer_info(me->xfer);
    bool allowed = !strstr(info.why, "at the peer: another user");

    /* Whether a GPU then maps another user's memory is up to its driver. */
    if (!allowed || me->buf->kind != T_CUDA)
        CHECK_EQ(!strcmp(info.path, "local/map") || !strcmp(info.path, "local/cuda-ipc"), allowed);
    return allowed;
}

T_CASE(denied_mappings_would_show_another_user_more)
{
    static const struct {
        size_t length;
        uint32_t flags;
    } regions[] = {{4 * MIB, 0}, {2 * MIB, 0}, {4 * MIB, HAUL_REGION_READ_ONLY}};

    if (!shell_works("test \"$(id -u)\" = 0 && setpriv --reuid=65534 true"))
        t_skip("only root can become another user");

    struct side *owner = SIDE_HERE("owner", LOCAL);
    struct side *same = SIDE_APART("same", LOCAL);
    struct side *other = SIDE_APART("other", LOCAL " log_level=error", .before = become_nobody);

    for (size_t i = 0; i < T_COUNT(regions); i++) {
        struct t_buf *buf =
            t_buf(t_memory() == T_CUDA ? T_CUDA : T_SHARED, 4 * MIB, owner->card.seed);

        t_context("region %zu", i);
        t_region_at(owner->agent, buf, 0, regions[i].length, regions[i].flags, NULL);
        owner->card.address = buf->address;
        owner->blob = t_export(owner->agent, NULL);
        side_load(same, owner);
        side_load(other, owner);
        CHECK(ASK(same, may_map, 0));
        CHECK_EQ(ASK(other, may_map, 0), i == 0);
    }
}

static STEP(expect_success_or_reason)
{
    prepare_whole(me, HAUL_WRITE);

    int status = t_run(me->xfer, NULL);
    struct haul_xfer_info info = t_xfer_info(me->xfer);

    printf("      %s: %s\n", haul->status_name(status), status ? haul->last_error() : info.path);
    CHECK(status <= 0);
    if (status)
        CHECK_HAS(haul->last_error(), "shared memory");
    else if (strncmp(info.path, "local/", 6))
        CHECK_HAS(info.why, "local");
    return status;
}

static void check_without_shared_memory(step_fn *confine, int64_t arg)
{
    struct side *confined = SIDE_APART("confined", .before = confine, arg);
    struct side *other = SIDE_HERE("free");

    side_load(confined, other);
    if (!ASK(confined, expect_success_or_reason, 0))
        expect_working(confined, other);
    side_load(other, confined);
    if (!ASK(other, expect_success_or_reason, 0))
        expect_working(other, confined);
    side_end(confined);
}

T_CASE(denied_shared_memory)
{
    need_seccomp();
    check_without_shared_memory(deny_shared_memory, 0);
}

T_CASE(denied_more_than_a_little_shared_memory)
{
    check_without_shared_memory(limit_shared_memory, 4 * KIB);
    check_without_shared_memory(limit_shared_memory, 256 * KIB);
}
