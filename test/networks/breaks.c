/* Connections that one end loses, or a firewall forgets, while both agents live. */
#include "test/faults/rig/isolate.h"
#include "test/networks/hosts.h"

struct scene {
    struct host *near, *far;
    struct side *initiator, *target;
    haul_peer_t visitor; /* the target's handle for the initiator */
};

/* The initiator's host refuses calls, so the target cannot ask whether the initiator lives. */
static struct scene connected(void)
{
    struct scene scene;

    two_hosts(&scene.near, &scene.far);
    rule(scene.near, "input", NEW_CONNECTION " reject with tcp reset");
    scene.initiator = side_on(scene.near, "initiator", LONG_TIMEOUT, 0);
    scene.target = side_on(scene.far, "target", LONG_TIMEOUT, 0);
    side_load(scene.initiator, scene.target);
    expect_working(scene.initiator, scene.target);
    scene.visitor = introduce(scene.initiator, scene.target);
    t_sleep(300 * MS); /* the last acknowledgement passes */
    return scene;
}

/* From now on the host does this with each arriving packet of its present connections. */
static void forget(const struct host *host, const char *verdict)
{
    rule(host, "input", "counter");
    on(host,
       "ss -Htn state established | sed -E 's/.*:([0-9]+) .*:([0-9]+) *$/add rule ip wall input "
       "tcp dport \\1 tcp sport \\2 tcp flags \\& rst == 0 %s/' | nft -f -",
       verdict);
}

static void target_speaks(const struct scene *scene, int64_t limit_ms)
{
    int64_t start = t_now();

    ASK(scene->target, answer, (int64_t)scene->visitor);
    ASK(scene->initiator, expect_done, 0);
    check_took("resumed", start, limit_ms);
    expect_all_crosses(scene->initiator, scene->target);
}

static void initiator_moves_data(const char *verdict)
{
    struct scene scene = connected();

    forget(scene.near, verdict);
    forget(scene.far, verdict);

    int64_t start = t_now();

    expect_all_crosses(scene.initiator, scene.target);
    check_took("resumed", start, 1000);
}

NETWORK_CASE(break_seen_by_the_target_alone)
{
    struct scene scene = connected();

    forget(scene.near, "reject with tcp reset");
    target_speaks(&scene, 1000);
}

NETWORK_CASE(break_in_silence_while_only_the_target_speaks)
{
    struct scene scene = connected();

    forget(scene.near, "drop");
    forget(scene.far, "drop");
    target_speaks(&scene, 2000);
}

NETWORK_CASE(forgotten_connections_are_reset)
{
    initiator_moves_data("reject with tcp reset");
}

NETWORK_CASE(forgotten_connections_are_dropped)
{
    initiator_moves_data("drop");
}

static STEP(peer_state)
{
    return t_peer_info(me->peer).state;
}

/* An idle peer may be paused for as long as it likes, also when its connection breaks meanwhile. */
NETWORK_CASE(break_while_an_idle_peer_is_paused)
{
    struct host *near, *far;

    two_hosts(&near, &far);

    struct side *initiator = side_on(near, "initiator", NULL, 0);
    struct side *target = side_on(far, "target", NULL, 0);
    struct side *hasty = side_on(near, "hasty", "timeout=400ms", 0);

    side_load(initiator, target);
    introduce(initiator, target);
    side_load(hasty, target);
    introduce(hasty, target);
    t_sleep(300 * MS);
    t_freeze(target->process);
    forget(far, "reject with tcp reset");
    CHECK_SOON(ASK(hasty, peer_state, 0) != HAUL_PEER_CONNECTED);
    t_sleep(2200 * MS);
    CHECK_EQ(ASK(hasty, peer_state, 0), HAUL_PEER_CONNECTING);
    t_thaw(target->process);
    expect_all_crosses(initiator, target);
}

/*
 * A listener that dies in the middle of TCP's handshake may leave the client connected to nothing,
 * and send no reset. Dropping the last packet of the handshake holds that moment open.
 */
NETWORK_CASE(kill_leaves_the_client_half_connected)
{
    struct host *near, *far;

    two_hosts(&near, &far);

    struct side *initiator = side_on(near, "initiator", LONG_TIMEOUT, 0);
    struct side *target = side_on(far, "target", LONG_TIMEOUT, 0);

    rule(far, "input", "tcp flags & syn == 0 drop");
    side_load(initiator, target);
    ASK(initiator, prepare_whole, HAUL_WRITE);
    ASK(initiator, post, 0);
    CHECK_SOON(shell_works(
        text_of("nsenter --net --target %d ss -Htn state established | grep " FAR, near->pid)));
    t_kill(target->process);

    int64_t start = t_now();

    lift_rules(far);
    ASK(initiator, expect_end, HAUL_ELOST);
    check_took("noticed the kill", start, 1000);
}
