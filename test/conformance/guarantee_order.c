/* Guarantees 1 to 4: what is known when, and what never waits. */
#include "test/conformance/suite.h"

/* Completion is announced on the side channel, which nothing orders behind the data. */
T_PAIR(guarantee_1_done_means_placed)
{
    const size_t sizes[] = {8, 4 * KIB, 256 * KIB, bulk() / 4};
    struct t_link link = t_link(t_other, bulk() / 4, 0, NULL);
    uint64_t seed = 10;

    for (size_t round = 0; round < 3 * T_COUNT(sizes); round++) {
        size_t size = sizes[round % T_COUNT(sizes)];

        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
            bool is_source = t_initiator == (op == HAUL_WRITE);

            t_context("%s %zu bytes", op_name(op), size);
            seed++;
            if (is_source)
                t_fill(link.buf, seed);
            t_barrier(t_other);
            if (t_initiator) {
                t_move(&link, op, 0, 0, size);
                t_send_u64(t_other, 0);
            } else {
                t_receive_u64(t_other);
            }
            CHECK_BYTES(link.buf, 0, is_source ? 0 : size, seed, 0);
        }
    }
}

/* After its posts the sender makes no call until the target has seen everything. */
T_PAIR(guarantee_2_notification_follows_data_once)
{
    enum { PARTS = 16 };
    size_t part = bulk() / PARTS;
    struct t_link link = t_link(t_other, bulk(), T_ONE_WAY, NULL);
    bool seen[PARTS] = {false};

    for (size_t i = 0; i < PARTS && t_initiator; i++) {
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, i * part, i * part, part);

        CHECK_POSTED(haul->xfer_post(
            xfer, T_POST(.flags = HAUL_POST_NOTIFY, .message = &i, .message_length = sizeof(i))));
    }
    for (size_t n = 0; n < PARTS && !t_initiator; n++) {
        const struct haul_event *event = EXPECT_EVENT(link.agent, HAUL_EVENT_NOTIFICATION);
        size_t i;

        CHECK_EQ(event->message_length, sizeof(i));
        memcpy(&i, event->message, sizeof(i));
        CHECK(i < PARTS && !seen[i]);
        seen[i] = true;
        CHECK_BYTES(link.buf, i * part, part, T_INITIATOR_SEED, i * part);
    }
    t_barrier(t_other);
    EXPECT_NO_EVENT(link.agent, QUIET);
}

/* A small write to the end of a large one would overtake it if the fence did nothing. */
T_PAIR(guarantee_3_fence_orders)
{
    size_t size = bulk(), last = size - 64;
    struct t_link link = t_link(t_other, size, 0, NULL);

    for (size_t round = 1; round <= 3; round++) {
        if (t_initiator) {
            haul_xfer_t large = t_prepare_one(&link, HAUL_WRITE, 0, 0, size);
            haul_xfer_t small = t_prepare_one(&link, HAUL_WRITE, round, last, 64);

            CHECK_POSTED(haul->xfer_post(large, NULL));
            CHECK_OK(t_run(small, T_POST(.flags = HAUL_POST_FENCE | HAUL_POST_NOTIFY)));
            CHECK_OK(haul->xfer_check(large));
        } else {
            EXPECT_MESSAGE(link.agent, "");
            CHECK_BYTES(link.buf, 0, last, T_INITIATOR_SEED, 0);
            CHECK_BYTES(link.buf, last, 64, T_INITIATOR_SEED, round);
            t_fill(link.buf, 0);
        }
        t_barrier(t_other);
    }
}

/* The target stays frozen until every call has returned: one that waited for it would time out. */
T_PAIR(guarantee_4_post_never_waits_for_the_peer)
{
    struct t_link link = stalled_link(MIB, 0, NULL);

    if (t_initiator) {
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, MIB);

        CHECK_STATUS(haul->xfer_post(xfer, T_NOTIFY("data")), HAUL_PENDING);
        CHECK_STATUS(haul->xfer_check(xfer), HAUL_PENDING);
        CHECK_EQ(t_peer_info(link.peer).state, HAUL_PEER_CONNECTING);
        t_thaw(t_other);
        CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    } else {
        EXPECT_MESSAGE(link.agent, "data");
        CHECK_FILLED(link.buf, T_INITIATOR_SEED);
    }
}

/* Without a progress thread, only the post itself could have made the copy. */
T_PAIR(guarantee_4_post_never_waits_for_a_copy)
{
    size_t size = 16 * MIB;
    struct t_link link = t_link(t_other, size, 0, t_initiator ? "progress_thread=off" : NULL);

    if (t_initiator) {
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, size);

        t_move(&link, HAUL_WRITE, 0, 0, 64 * KIB);
        CHECK_STATUS(haul->xfer_post(xfer, NULL), HAUL_PENDING);
        CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
}
