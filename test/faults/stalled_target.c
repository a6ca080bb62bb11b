/* The target stalls with a write in its socket or ring, and resumes before or after the timeout. */
#include "test/faults/rig/net.h"
#include "test/faults/scenes.h"

/* The write is of this many bytes. A small one carries its signal, and 0 leaves only that. */
static STEP(prepare_write)
{
    const struct haul_block block = {me->card.address, me->far.address, (uint64_t)arg};

    me->xfer = t_prepare(me->peer, HAUL_WRITE, &block, arg ? 1 : 0);
    return 0;
}

static void fail_and_release(struct side *writer, struct side *target, size_t bytes)
{
    side_load(writer, target);
    expect_working(writer, target);
    ASK(writer, prepare_write, (int64_t)bytes);
    CHECK_OK(t_run(writer->xfer, NULL));
    ASK(target, fill, target->card.seed + CANARY);
    t_freeze(target->process);
    CHECK_POSTED(ASK(writer, post, 0));
    if (target->host) {
        linger();
        net_cut(target->host);
    }
    ASK(writer, expect_end, HAUL_ELOST);
    insist(writer, call_release, 0);
    t_thaw(target->process);
    linger();
    linger();
    ASK(target, expect_filled, target->card.seed + CANARY);
    ASK(target, expect_unannounced, 0);
}

static bool is_staged(void)
{
    return strstr(t_config.path, "ring") || strstr(t_config.path, "staged") ||
           !strcmp(t_config.engine, "ucx");
}

static void stall_past_the_timeout(size_t bytes, bool own_host)
{
    if (!is_staged())
        t_skip("a direct write is placed while its target stalls");
    fail_and_release(SIDE_HERE("writer", short_timeout_option()),
                     SIDE_APART("target", .own_host = own_host), bytes);
}

T_CASE(freeze_then_a_released_write_lands_nowhere)
{
    stall_past_the_timeout(8 * KIB, false);
}

T_CASE(freeze_then_a_released_large_write_lands_nowhere)
{
    stall_past_the_timeout(SIDE_SIZE, false);
}

T_CASE(freeze_then_a_released_signal_is_not_applied)
{
    stall_past_the_timeout(0, false);
}

/* No reset reaches the target, so nothing but the time tells it that the writer has given up. */
static void stall_behind_a_cut(void)
{
    net_start();
    stall_past_the_timeout(8 * KIB, true);
}

T_CASE(cut_then_a_released_write_lands_nowhere)
{
    net_run(stall_behind_a_cut);
}

/*
 * The target is left in the middle of a payload while the deadline passes. A stopped writer does
 * not count the time, so it then sends the rest.
 */
T_CASE(freeze_of_the_writer_past_its_deadline_loses_no_byte)
{
    struct side *writer = SIDE_APART("writer", short_timeout_option(), .size = 16 * MIB);
    struct side *target = SIDE_APART("target", .size = 16 * MIB);

    if (!is_staged())
        t_skip("only a staged write has a deadline");
    side_load(writer, target);
    ASK(writer, prepare_write, KIB);
    ASK(writer, post, 0);
    ASK(writer, expect_end, HAUL_OK);
    ASK(target, expect_done, 0);
    ASK(writer, prepare_whole, HAUL_WRITE);
    t_freeze(target->process);
    CHECK_POSTED(ASK(writer, post, 0));
    linger();
    t_freeze(writer->process);
    t_thaw(target->process);
    t_sleep(short_timeout());
    t_thaw(writer->process);
    ASK(writer, expect_end, HAUL_OK);
    ASK(target, expect_done, 0);
    ASK(target, expect_filled, writer->card.seed);
}
