/* A target shuts out one peer, and hands its pages to another. */
#include "test/faults/rig/steps.h"

static haul_peer_t introduce(struct side *visitor, struct side *target)
{
    side_load(visitor, target);
    ASK(visitor, say_done, 0);
    return (haul_peer_t)ASK(target, expect_done, 0);
}

static void revoke_running(uint32_t op)
{
    struct side *target = SIDE_HERE("target");
    struct side *aborted = SIDE_APART("aborted");
    struct side *next = SIDE_APART("next");
    haul_peer_t visitor = introduce(aborted, target);

    introduce(next, target);
    start_endless(aborted, target, op);
    insist(target, call_revoke, (int64_t)visitor);
    ASK(next, move_whole, HAUL_WRITE);
    ASK(aborted, expect_end, HAUL_EREVOKED);
    ASK(aborted, post, 0);
    ASK(aborted, expect_end, HAUL_EREVOKED);
    linger();
    ASK(target, expect_filled, next->card.seed);
    ASK(target, expect_unannounced, 0);
    ASK(aborted, expect_free_of, next->card.seed);

    ASK(aborted, say_done, 0);
    CHECK_EQ(ASK(target, expect_done, 0), visitor);

    /* The answer follows the restore, so the peer knows of it. */
    CHECK_OK(haul->peer_restore(visitor));
    CHECK_OK(haul->notify(visitor, "done", 4));
    ASK(aborted, expect_done, 0);
    expect_working(aborted, target);
}

T_CASE(revoke_a_writer)
{
    revoke_running(HAUL_WRITE);
}

T_CASE(revoke_a_reader)
{
    revoke_running(HAUL_READ);
}

T_CASE(revoke_outlasts_a_new_connection)
{
    struct side *target = SIDE_HERE("target");
    struct side *aborted = SIDE_APART("aborted");

    insist(target, call_revoke, (int64_t)introduce(aborted, target));
    insist(aborted, call_remove, 0);
    linger();
    side_load(aborted, target);
    ASK(aborted, prepare_whole, HAUL_WRITE);
    ASK(aborted, post, 0);
    ASK(aborted, expect_end, HAUL_EREVOKED);
    ASK(target, expect_filled, target->card.seed);
}

T_CASE(revoke_before_the_peer_connects)
{
    struct side *target = SIDE_HERE("target");
    struct side *aborted = SIDE_APART("aborted");

    side_load(target, aborted);
    insist(target, call_revoke, (int64_t)target->peer);
    side_load(aborted, target);
    ASK(aborted, prepare_whole, HAUL_WRITE);
    ASK(aborted, post, 0);
    ASK(aborted, expect_end, HAUL_EREVOKED);
    ASK(target, expect_filled, target->card.seed);
}
