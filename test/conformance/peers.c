/* Peers: many, oneself, visitors, and their removal. */
#include "test/conformance/suite.h"

T_PAIR(peer_info_describes_the_other_agent)
{
    struct t_link link = t_link(t_other, 4096, 0, NULL);
    uint64_t id = t_swap_u64(t_other, t_agent_info(link.agent).id);
    struct haul_peer_info info;

    CHECK(id != t_agent_info(link.agent).id);
    CHECK_STR(t_agent_info(link.agent).name, t_initiator ? "initiator" : "target");
    CHECK_SOON(t_peer_info(link.peer).state == HAUL_PEER_CONNECTED);
    info = t_peer_info(link.peer);
    CHECK_EQ(info.id, id);
    CHECK_EQ(info.flags, strcmp(t_config.notify, "tcp") ? HAUL_PEER_SAME_HOST : 0);
    CHECK_EQ(info.region_count, 1);
    CHECK_STR(info.name, t_initiator ? "target" : "initiator");
    CHECK_STR(info.reason, "");
}

/* Each process has several agents, and each agent writes to every agent of the other. */
T_PAIR(peer_all_to_all)
{
    enum { AGENTS = 4, PART = 20000 };
    struct t_link links[AGENTS];
    haul_xfer_t xfers[AGENTS][AGENTS];

    for (size_t a = 0; a < AGENTS; a++) {
        links[a] = t_link(t_other, (size_t)(AGENTS + 1) * PART, T_NO_LOAD, NULL);
        t_fill(links[a].buf, 10 * own_seed() + a);
    }
    t_barrier(t_other);
    for (size_t a = 0; a < AGENTS; a++) {
        for (size_t b = 0; b < AGENTS; b++) {
            struct haul_block block = {links[a].buf->address, links[b].remote + (a + 1) * PART,
                                       PART};

            xfers[a][b] = t_prepare(t_load(links[a].agent, links[b].blob), HAUL_WRITE, &block, 1);
            CHECK_POSTED(haul->xfer_post(xfers[a][b], T_NOTIFY("yours")));
        }
    }
    for (size_t b = 0; b < AGENTS; b++) {
        for (size_t a = 0; a < AGENTS; a++)
            EXPECT_MESSAGE(links[b].agent, "yours");
        for (size_t a = 0; a < AGENTS; a++) {
            CHECK_BYTES(links[b].buf, (a + 1) * PART, PART, 10 * other_seed() + a, 0);
            CHECK_OK(haul->xfer_wait(xfers[a][b], t_timeout()));
        }
    }
}

/* Writes its own part of the parent's buffer, and waits for the answer. */
T_ROLE(spoke)
{
    size_t part = 64 * KIB, offset = strtoul(t_argument, NULL, 10) * part;
    struct t_link link = {.buf = t_buf(t_memory(), part, 10 + offset)};

    link.agent = t_agent(t_argument, 0, NULL);
    t_region(link.agent, link.buf);
    link.peer = t_load(link.agent, t_receive_blob(t_other));
    link.remote = t_receive_u64(t_other);
    CHECK_OK(t_run(t_prepare_one(&link, HAUL_WRITE, 0, offset, part), T_NOTIFY("written")));
    EXPECT_MESSAGE(link.agent, t_argument);
}

T_CASE(peer_many_processes_visit_one)
{
    static const char *const names[] = {"0", "1", "2"};
    struct t_buf *buf = t_buf(t_memory(), T_COUNT(names) * 64 * KIB, 0);
    haul_agent_t agent = t_agent("hub", 0, NULL);
    struct t_process *spokes[T_COUNT(names)];
    struct t_blob blob;

    t_region(agent, buf);
    blob = t_export(agent, NULL);
    for (size_t i = 0; i < T_COUNT(names); i++) {
        spokes[i] = t_spawn("spoke", names[i]);
        t_send(spokes[i], blob.data, blob.length);
        t_send_u64(spokes[i], buf->address);
    }
    for (size_t i = 0; i < T_COUNT(names); i++) {
        const struct haul_event *event = EXPECT_EVENT(agent, HAUL_EVENT_NOTIFICATION);
        size_t offset = strtoul(event->peer_name, NULL, 10) * 64 * KIB;

        CHECK_BYTES(buf, offset, 64 * KIB, 10 + offset, 0);
        say(event->peer, event->peer_name);
    }
    for (size_t i = 0; i < T_COUNT(names); i++)
        t_join(spokes[i]);
}

static void move_within_the_process(bool one_agent)
{
    struct t_buf *from = t_buf(t_config.local, MIB, 3), *to = t_buf(t_config.remote, MIB, 0);
    haul_agent_t agent = t_agent("first", 0, NULL);
    haul_agent_t other = one_agent ? agent : t_agent("second", 0, NULL);
    struct t_link link = {.agent = agent, .buf = from, .remote = to->address};

    t_region(agent, from);
    t_region(other, to);
    link.peer = t_load(agent, t_export(other, NULL));
    CHECK_OK(t_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, MIB), T_NOTIFY("here")));
    CHECK_EQ(EXPECT_MESSAGE(other, "here") == link.peer, one_agent);
    CHECK_FILLED(to, 3);
    t_fill(to, 4);
    t_move(&link, HAUL_READ, 0, 0, MIB);
    CHECK_FILLED(from, 4);
    EXPECT_NO_EVENT(other, 0);
}

T_CASE(peer_oneself)
{
    move_within_the_process(true);
}

T_CASE(peer_another_agent_of_the_process)
{
    move_within_the_process(false);
}

T_PAIR(peer_target_never_loads_the_initiator)
{
    struct model model = model_of(t_link(t_other, MIB, T_ONE_WAY, NULL));
    const struct t_link *link = &model.link;
    haul_peer_t visitor;
    haul_xfer_t xfer;

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
        model_move(&model, op, scattered(64, 8 * KIB, op), 64);
    if (t_initiator) {
        say(link->peer, "question");
        CHECK_EQ(EXPECT_MESSAGE(link->agent, "answer"), link->peer);
        return;
    }
    visitor = EXPECT_MESSAGE(link->agent, "question");
    CHECK(t_peer_info(visitor).flags & HAUL_PEER_VISITOR);
    CHECK_STR(t_peer_info(visitor).name, "initiator");
    CHECK_STATUS(haul->xfer_prepare(visitor, XFER_PARAMS(.op = HAUL_WRITE), &xfer), HAUL_ESTATE);
    say(visitor, "answer");
}

T_PAIR(peer_loading_a_visitor_gives_events_our_handle)
{
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY, NULL);

    if (t_initiator) {
        say(link.peer, "before");
        EXPECT_MESSAGE(link.agent, "written back");
        CHECK_FILLED(link.buf, T_TARGET_SEED);
        say(link.peer, "after");
        return;
    }
    EXPECT_MESSAGE(link.agent, "before");
    link.peer = t_load(link.agent, link.blob);
    CHECK_OK(t_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, 4096), T_NOTIFY("written back")));
    CHECK_EQ(EXPECT_MESSAGE(link.agent, "after"), link.peer);
}

/* Our connection to it times out while it is frozen. Its own to us outlives that. */
T_PAIR(peer_that_we_lost_can_still_be_answered)
{
    struct t_link link = t_link(t_other, 4096, 0, t_initiator ? "timeout=500ms" : NULL);

    if (!t_initiator) {
        say(link.peer, "here");
        t_barrier(t_other);
        say(link.peer, "back");
        EXPECT_MESSAGE(link.agent, "welcome");
        t_barrier(t_other);
        return;
    }
    EXPECT_MESSAGE(link.agent, "here");
    t_freeze(t_other);
    CHECK_STATUS(try_block(link.peer, HAUL_WRITE, link.buf->address, link.remote, 4096),
                 HAUL_ELOST);
    t_thaw(t_other);
    t_barrier(t_other);
    say(EXPECT_MESSAGE(link.agent, "back"), "welcome");
    t_barrier(t_other);
}

T_PAIR(peer_remove_cancels_transfers)
{
    struct t_link link = stalled_link(4096, 0, NULL);

    if (t_initiator) {
        haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, 4096);

        CHECK_STATUS(haul->xfer_post(xfer, NULL), HAUL_PENDING);
        CHECK_OK(haul->peer_remove(link.peer));
        t_thaw(t_other);
        CHECK_STATUS(haul->xfer_check(xfer), HAUL_ECANCELED);
        CHECK(haul->xfer_post(xfer, NULL) < 0);
        CHECK_OK(haul->xfer_release(xfer));
        t_sleep(QUIET);
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, own_seed());
}

T_PAIR(peer_remove_and_load_the_same_blob_again)
{
    struct model model = model_of(t_link(t_other, 256 * KIB, T_ONE_WAY, NULL));
    struct t_link *link = &model.link;

    for (unsigned round = 0; round < 4; round++) {
        haul_peer_t old = link->peer;

        model_move(&model, HAUL_WRITE + round % 2, scattered(16, 8 * KIB, round), 16);
        if (!t_initiator)
            continue;
        CHECK_OK(haul->peer_remove(old));
        link->peer = t_load(link->agent, link->blob);
        CHECK(link->peer != old);
    }
}

T_PAIR(peer_that_was_destroyed_is_lost)
{
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY, NULL);

    if (!t_initiator)
        CHECK_OK(haul->agent_destroy(link.agent));
    t_barrier(t_other);
    if (t_initiator) {
        t_load(link.agent, link.blob);
        CHECK_STATUS(try_block(link.peer, HAUL_WRITE, link.buf->address, link.remote, 4096),
                     HAUL_ELOST);
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, own_seed());
}
