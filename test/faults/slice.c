/* One slice in the middle of a transfer fails, while those before and after it can succeed. */
#include <sys/mman.h>

#include "test/faults/rig/steps.h"

#define THIRD (2 * MIB)

/* Replaces the target's region by three, and returns the middle one. */
static haul_region_t split_in_three(struct side *target)
{
    haul_region_t regions[3];

    CHECK_OK(haul->region_deregister(target->region));
    for (size_t i = 0; i < 3; i++)
        regions[i] = t_region_at(target->agent, target->buf, i * THIRD, THIRD, 0, NULL);
    target->blob = t_export(target->agent, NULL);
    return regions[1];
}

static STEP(prepare_thirds)
{
    struct haul_block blocks[3];

    for (size_t i = 0; i < 3; i++)
        blocks[i] =
            (struct haul_block){me->buf->address + i * THIRD, me->far.address + i * THIRD, THIRD};
    me->xfer = t_prepare(me->peer, (uint32_t)arg, blocks, 3);
    return 0;
}

/* With `warm`, after a run that succeeded, so that every key and route is cached. */
static void set_stage(struct side *initiator, struct side *target, uint32_t op, bool warm)
{
    side_load(initiator, target);
    ASK(initiator, prepare_thirds, op);
    if (!warm)
        return;
    ASK(initiator, post, 0);
    ASK(initiator, expect_end, HAUL_OK);
    ASK(target, expect_done, 0);
    t_fill(target->counter, 0);
    ASK(target, fill, target->card.seed);
    ASK(initiator, fill, initiator->card.seed);
}

static void check_failure_alone_is_told(struct side *target)
{
    const struct haul_event *event = EXPECT_EVENT(target->agent, HAUL_EVENT_PEER_XFER_FAILED);

    CHECK_STR(event->message, "done");
    CHECK(event->status < 0);
    linger();
    ASK(target, expect_unannounced, 0);
}

static void lose_middle_region(uint32_t op, bool warm)
{
    struct side *target = SIDE_HERE("target", NULL, HAUL_AGENT_FAILURE_EVENTS, 3 * THIRD);
    struct side *initiator = SIDE_APART("initiator", .size = 3 * THIRD);
    haul_region_t middle = split_in_three(target);

    t_context("%s, %s", op == HAUL_WRITE ? "writing" : "reading", warm ? "warm" : "cold");
    set_stage(initiator, target, op, warm);
    CHECK_OK(haul->region_deregister(middle));
    ASK(initiator, post, 0);
    ASK(initiator, expect_end, HAUL_EREVOKED);
    check_failure_alone_is_told(target);
    CHECK_BYTES(target->buf, THIRD, THIRD, target->card.seed, THIRD);
    side_end(initiator);
    t_cleanup();
}

T_CASE(slice_in_a_deregistered_region)
{
    for (int warm = 0; warm < 2; warm++) {
        lose_middle_region(HAUL_WRITE, warm);
        lose_middle_region(HAUL_READ, warm);
    }
}

/* The kernel copies as far as the bad page, and reports a short count. */
T_CASE(slice_that_the_kernel_refuses)
{
    if (strcmp(t_config.path, "local/process_vm"))
        t_skip("only process_vm survives a page that it cannot write");

    struct side *target = SIDE_HERE("target", NULL, HAUL_AGENT_FAILURE_EVENTS, 3 * THIRD);
    struct side *initiator = SIDE_APART("initiator", .size = 3 * THIRD);
    void *page = t_at(target->buf, THIRD + THIRD / 2);

    set_stage(initiator, target, HAUL_WRITE, true);
    CHECK(!mprotect(page, 1, PROT_NONE));
    ASK(initiator, post, 0);
    CHECK(ASK(initiator, finish, 0) < 0);
    check_failure_alone_is_told(target);
    CHECK(!mprotect(page, 1, PROT_READ | PROT_WRITE));
    expect_working(initiator, target);
}
