/* What a target can opt into: peers that come and go, and their transfers that fail. */
#include "test/conformance/suite.h"

T_PAIR(event_peer_arrives_and_leaves_in_order)
{
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY | HAUL_AGENT_PEER_EVENTS, NULL);
    const struct haul_event *arrived = EXPECT_EVENT(link.agent, HAUL_EVENT_PEER_ARRIVED), *lost;

    CHECK_STR(arrived->peer_name, t_initiator ? "target" : "initiator");
    if (t_initiator) {
        CHECK_EQ(arrived->peer, link.peer);
        say(link.peer, "last words");
        CHECK_OK(haul->agent_destroy(link.agent));
        return;
    }
    CHECK_EQ(EXPECT_MESSAGE(link.agent, "last words"), arrived->peer);
    lost = EXPECT_EVENT(link.agent, HAUL_EVENT_PEER_LOST);
    CHECK_EQ(lost->peer, arrived->peer);
    CHECK_EQ(lost->status, HAUL_OK);
    CHECK_STR(lost->peer_name, "initiator");
    EXPECT_NO_EVENT(link.agent, QUIET);
}

static void cancel_one_with_a_notification(const struct t_link *link)
{
    haul_xfer_t silent = t_prepare_one(link, HAUL_WRITE, 0, 0, 4096);
    haul_xfer_t xfer = t_prepare_one(link, HAUL_WRITE, 0, 0, 4096);
    const struct haul_event *event;

    CHECK_POSTED(haul->xfer_post(silent, NULL));
    CHECK_POSTED(haul->xfer_post(xfer, T_POST(.flags = HAUL_POST_NOTIFY | HAUL_POST_EVENT,
                                              .message = "request 7", .message_length = 9)));
    CHECK_OK(haul->xfer_cancel(silent));
    CHECK_OK(haul->xfer_cancel(xfer));
    event = EXPECT_EVENT(link->agent, HAUL_EVENT_XFER_DONE);
    CHECK_EQ(event->status, HAUL_ECANCELED);
    CHECK(event->reason[0]);
    say(link->peer, "that was all");
    t_thaw(t_other);
}

static void expect_failure(haul_agent_t agent, const char *message, int status)
{
    const struct haul_event *event = EXPECT_EVENT(agent, HAUL_EVENT_PEER_XFER_FAILED);

    CHECK_STR(event->message, message);
    CHECK_STR(event->peer_name, "initiator");
    CHECK_EQ(event->status, status);
    CHECK(event->reason[0]);
}

T_PAIR(event_target_hears_of_a_cancelled_transfer)
{
    struct t_link link = stalled_link(4096, HAUL_AGENT_FAILURE_EVENTS, NULL);

    if (t_initiator) {
        cancel_one_with_a_notification(&link);
        return;
    }
    expect_failure(link.agent, "request 7", HAUL_ECANCELED);
    EXPECT_MESSAGE(link.agent, "that was all");
    CHECK_FILLED(link.buf, T_TARGET_SEED);
}

T_PAIR(event_failures_and_peers_are_opt_in)
{
    struct t_link link = stalled_link(4096, 0, NULL);

    if (t_initiator)
        cancel_one_with_a_notification(&link);
    else
        EXPECT_MESSAGE(link.agent, "that was all");
    t_barrier(t_other);
    if (t_initiator)
        CHECK_OK(haul->agent_destroy(link.agent));
    else
        EXPECT_NO_EVENT(link.agent, QUIET);
}

T_PAIR(guarantee_7_the_receiver_learns_of_a_failure)
{
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY | HAUL_AGENT_FAILURE_EVENTS, NULL);
    haul_xfer_t xfer = t_initiator ? t_prepare_one(&link, HAUL_WRITE, 0, 0, 4096) : 0;

    t_barrier(t_other);
    if (!t_initiator)
        CHECK_OK(haul->region_deregister(link.region));
    t_barrier(t_other);
    if (t_initiator)
        CHECK_STATUS(t_run(xfer, T_NOTIFY("request 8")), HAUL_EREVOKED);
    else
        expect_failure(link.agent, "request 8", HAUL_EREVOKED);
    EXPECT_NO_EVENT(link.agent, QUIET);
}
