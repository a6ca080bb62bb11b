/* Small promises of haulway.h that a host builds on. */
#include "test/conformance/suite.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

T_PAIR(contract_zero_stride_is_the_block_length)
{
    static const uint32_t pages[] = {2, 0, 1};
    struct t_link link = t_link(t_other, 300, 0, NULL);
    struct haul_xfer_params params = {sizeof(params), .op = HAUL_WRITE, .layer_count = 1,
                                      .block_length = 100};

    if (!t_initiator) {
        EXPECT_MESSAGE(link.agent, "written");
        CHECK_FILLED(link.buf, T_INITIATOR_SEED);
        return;
    }
    params.local = (struct haul_pages){&link.buf->address, pages, T_COUNT(pages)};
    params.remote = (struct haul_pages){&link.remote, pages, T_COUNT(pages)};
    CHECK_OK(try_transfer(link.peer, &params, T_NOTIFY("written")));
}

T_CASE(contract_timeout_that_has_passed_polls_once)
{
    const struct haul_event *event;

    CHECK_STATUS(haul->event_next(t_agent(NULL, 0, LOCAL_ONLY), -5, &event), HAUL_PENDING);
}

T_PAIR(contract_failure_with_an_event_is_no_refusal)
{
    struct t_link link = t_link(t_other, 4096, 0, NULL);

    if (!t_initiator)
        return;

    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, 8);

    CHECK_OK(haul->region_deregister(link.region));
    CHECK_STATUS(haul->xfer_post(xfer, T_POST(.flags = HAUL_POST_EVENT)), HAUL_PENDING);

    const struct haul_event *event = EXPECT_EVENT(link.agent, HAUL_EVENT_XFER_DONE);

    CHECK_EQ(event->status, HAUL_EREVOKED);
    CHECK_EQ(event->peer_id, t_peer_info(link.peer).id);
}

T_CASE(contract_visitor_of_a_lost_peer_can_be_answered)
{
    haul_agent_t first = t_agent("first", 0, LOCAL_ONLY);
    haul_agent_t second = t_agent("second", 0, LOCAL_ONLY);
    haul_peer_t lost = t_load(first, t_export(second, NULL));

    say(lost, "drop me");
    CHECK_OK(haul->peer_remove(EXPECT_MESSAGE(second, "drop me")));
    CHECK_SOON(t_peer_info(lost).state == HAUL_PEER_LOST);
    say(t_load(second, t_export(first, NULL)), "question");
    say(EXPECT_MESSAGE(first, "question"), "answer");
    EXPECT_MESSAGE(second, "answer");
}

/* An agent without a Unix socket here leaves the name free. Whoever takes it must get no call. */
T_CASE(contract_token_stays_off_a_foreign_unix_socket)
{
    haul_agent_t target = t_agent(NULL, 0, LOCAL_ONLY " notify=tcp");
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "haulway-%016" PRIx64,
                          t_agent_info(target).id);

    CHECK(!bind(fd, (struct sockaddr *)&name,
                offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length));
    CHECK(!listen(fd, 1));
    say(t_load(t_agent(NULL, 0, LOCAL_ONLY), t_export(target, NULL)), "hello");
    EXPECT_MESSAGE(target, "hello");
    CHECK(accept(fd, NULL, NULL) < 0);
    close(fd);
}

T_PAIR(contract_old_event_does_not_excuse_a_later_failure)
{
    struct t_link link = t_link(t_other, 4096, 0, NULL);

    if (!t_initiator)
        return;

    haul_xfer_t failing = t_prepare_one(&link, HAUL_WRITE, 0, 0, 8);
    haul_xfer_t fenced = t_prepare(link.peer, HAUL_WRITE, NULL, 0);

    CHECK_OK(haul->region_deregister(link.region));
    for (int i = 0; i < 2; i++) {
        CHECK_STATUS(haul->xfer_post(failing, T_POST(.flags = HAUL_POST_EVENT)), HAUL_PENDING);
        CHECK_SOON(t_xfer_info(failing).status == HAUL_EREVOKED);
    }
    EXPECT_EVENT(link.agent, HAUL_EVENT_XFER_DONE);
    CHECK_STATUS(t_run(fenced, T_POST(.flags = HAUL_POST_FENCE)), HAUL_EFENCE);
    EXPECT_EVENT(link.agent, HAUL_EVENT_XFER_DONE);
    CHECK_OK(t_run(fenced, T_POST(.flags = HAUL_POST_FENCE)));
}
