/* Hosts set for jumbo frames, on a path that silently drops what is longer than 1,500 bytes. */
#include "test/networks/hosts.h"

#define TIMEOUT "timeout=1500ms"

static void two_hosts_with_jumbo_frames(struct host **near, struct host **far)
{
    two_hosts(near, far);
    on(*near, "ip link set eth0 mtu 9000 gso_max_segs 1");
    on(*far, "ip link set eth0 mtu 9000 gso_max_segs 1");
}

static STEP(send_large)
{
    static const char message[6000];

    CHECK_OK(haul->notify((haul_peer_t)arg, message, sizeof(message)));
    return 0;
}

/* Keeps up small talk, which must not hide the loss, until the peer is found lost. */
static STEP(expect_loss_blamed_on_the_mtu)
{
    int status;

    CHECK_SOON((t_sleep(50 * MS), status = haul->notify((haul_peer_t)arg, "short", 5)));
    CHECK_ERROR(status, HAUL_ELOST, "MTU");
    return 0;
}

static STEP(own_peer)
{
    return (int64_t)me->peer;
}

static STEP(expect_transfer_blamed_on_the_mtu)
{
    prepare_whole(me, arg);
    CHECK_ERROR(t_run(me->xfer, NULL), HAUL_ETIMEDOUT, "MTU");
    return 0;
}

static STEP(await_blame_for_the_mtu)
{
    const struct haul_event *event = await_event(me->agent, HAUL_EVENT_PEER_LOST);

    CHECK_HAS(event->reason, "MTU");
    return 0;
}

/* The four scenes share one black hole, and so one wait. */
NETWORK_CASE(mtu_black_hole_ends_each_wait_and_is_named)
{
    enum { READER, WRITER, NOTIFIER, NOTIFIED, SIDES };
    struct host *near, *far;
    struct side *sides[SIDES];

    two_hosts_with_jumbo_frames(&near, &far);

    struct side *target = side_on(far, "target", LONG_TIMEOUT, 0);
    struct side *speaker = side_on(far, "speaker", TIMEOUT, HAUL_AGENT_PEER_EVENTS);

    for (int i = 0; i < SIDES; i++) {
        sides[i] = side_on(near, text_of("side%d", i), i == NOTIFIED ? LONG_TIMEOUT : TIMEOUT, 0);
        side_load(sides[i], i == NOTIFIED ? speaker : target);
    }
    expect_working(sides[READER], target);
    expect_working(sides[WRITER], target);
    introduce(sides[NOTIFIER], target);

    int64_t notified = (int64_t)introduce(sides[NOTIFIED], speaker);
    int64_t peer = ASK(sides[NOTIFIER], own_peer, 0);

    rule(near, "input", "meta length gt 1500 drop");
    rule(far, "input", "meta length gt 1500 drop");

    int64_t start = t_now();

    ASK(sides[NOTIFIER], send_large, peer);
    ASK(speaker, send_large, notified);
    side_order(sides[READER], expect_transfer_blamed_on_the_mtu, HAUL_READ);
    side_order(sides[WRITER], expect_transfer_blamed_on_the_mtu, HAUL_WRITE);
    ASK(sides[NOTIFIER], expect_loss_blamed_on_the_mtu, peer);
    ASK(speaker, await_blame_for_the_mtu, 0);
    side_answer(sides[READER]);
    side_answer(sides[WRITER]);
    check_took("all had failed", start, 2500);
}

static STEP(reconnects)
{
    return (int64_t)t_metric(me->agent, "tcp", "reconnects");
}

/* Nothing is answered between the two reads, yet the first one's time must not count again. */
NETWORK_CASE(mtu_black_hole_gives_the_read_after_a_cancelled_one_its_whole_timeout)
{
    struct host *near, *far;

    two_hosts_with_jumbo_frames(&near, &far);

    struct side *reader = side_on(near, "reader", TIMEOUT, 0);
    struct side *target = side_on(far, "target", LONG_TIMEOUT, 0);

    side_load(reader, target);
    introduce(reader, target);
    rule(near, "input", "meta length gt 1500 drop");
    ASK(reader, prepare_whole, HAUL_READ);
    CHECK_EQ(ASK(reader, post, 0), HAUL_PENDING);
    CHECK_SOON(ASK(reader, reconnects, 0));
    CHECK_SOON(ASK(reader, call_release, 0) == HAUL_OK);
    t_sleep(2 * SECOND);

    int64_t start = t_now();

    ASK(reader, expect_transfer_blamed_on_the_mtu, HAUL_READ);
    CHECK(t_now() - start >= 1500 * MS);
}
