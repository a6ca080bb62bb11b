/* Finding a peer by host:port, and its regions by name. */
#include "test/conformance/suite.h"

#include <netinet/in.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

static const char *loopback(uint64_t port)
{
    char *address = t_alloc(32);

    snprintf(address, 32, "127.0.0.1:%" PRIu64, port);
    return address;
}

/* The target listens. Both get its address. */
static haul_agent_t listening_agent(const char *key, const char **address)
{
    struct haul_agent_info info = {.size = sizeof(info)};
    char options[128];
    haul_agent_t agent;

    snprintf(options, sizeof(options), "listen=%s key=%s", t_initiator ? "" : "127.0.0.1:0", key);
    agent = t_agent(t_initiator ? "initiator" : "target", 0, options);
    CHECK_OK(haul->agent_info(agent, &info));
    CHECK_EQ(info.listen_port != 0, !t_initiator);
    *address = loopback(info.listen_port | t_swap_u64(t_other, info.listen_port));
    return agent;
}

static haul_peer_t connect_to(haul_agent_t agent, const char *address)
{
    haul_peer_t peer = 0;

    CHECK_OK(haul->peer_connect(agent, address, t_timeout(), &peer));
    return peer;
}

static struct haul_region_info look_up(haul_peer_t peer, const char *name)
{
    struct haul_region_info info = {.size = sizeof(info)};

    CHECK_OK(haul->peer_lookup(peer, name, t_timeout(), &info));
    CHECK_STR(info.name, name);
    return info;
}

/* The target publishes "kv", and the initiator writes it. */
static void write_kv(haul_agent_t agent, const char *address)
{
    struct t_link link = {.agent = agent, .buf = t_buf(t_memory(), 256 * KIB, own_seed())};
    struct haul_region_info kv;

    t_region_at(agent, link.buf, 0, link.buf->size, 0, "kv");
    if (!t_initiator) {
        EXPECT_MESSAGE(agent, "written");
        CHECK_FILLED(link.buf, T_INITIATOR_SEED);
        return;
    }
    link.peer = connect_to(agent, address);
    CHECK_STR(t_peer_info(link.peer).name, "target");
    CHECK_EQ(connect_to(agent, address), link.peer);
    kv = look_up(link.peer, "kv");
    link.remote = kv.address;
    CHECK_OK(t_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, kv.length), T_NOTIFY("written")));
}

T_PAIR(rendezvous_without_a_blob)
{
    const char *address;
    haul_agent_t agent = listening_agent("", &address);

    write_kv(agent, address);
}

T_PAIR(rendezvous_with_a_key)
{
    const char *address;
    haul_agent_t agent = listening_agent("correct-horse", &address);

    write_kv(agent, address);
}

T_PAIR(rendezvous_refuses_another_key_at_once)
{
    static const char *const keys[][2] = {
        {"one-secret", "another-secret"}, {"", "another-secret"}, {"one-secret", ""}};

    for (size_t i = 0; i < T_COUNT(keys); i++) {
        const char *address;
        haul_agent_t agent = listening_agent(keys[i][!t_initiator], &address);
        haul_peer_t peer = 0;

        t_context("connecting with \"%s\" to \"%s\"", keys[i][0], keys[i][1]);
        if (t_initiator) {
            CHECK_ERROR(haul->peer_connect(agent, address, HAUL_FOREVER, &peer), HAUL_EDENIED,
                        "key");
            CHECK(!strstr(haul->last_error(), "-secret"));
            CHECK_EQ(peer, 0);
        }
        t_barrier(t_other);
    }
}

static void follow_changes(haul_agent_t agent, haul_peer_t peer, struct t_buf *buf)
{
    struct haul_region_info info = {.size = sizeof(info)};
    struct t_link link = {.agent = agent, .buf = buf, .peer = peer};
    haul_xfer_t xfer;

    t_region(agent, buf);
    CHECK_ERROR(haul->peer_lookup(peer, "late", QUIET, &info), HAUL_ENOTFOUND, "late");
    say(peer, "publish");
    link.remote = look_up(peer, "late").address;
    xfer = t_prepare_one(&link, HAUL_READ, 0, 0, KIB);
    CHECK_OK(t_run(xfer, NULL));
    CHECK_BYTES(buf, 0, KIB, T_TARGET_SEED, 0);

    say(peer, "withdraw");
    CHECK_SOON(haul->peer_lookup(peer, "late", 0, &info) == HAUL_ENOTFOUND);
    CHECK_STATUS(t_run(xfer, NULL), HAUL_EREVOKED);

    say(peer, "publish");
    CHECK_EQ(look_up(peer, "late").address, link.remote + KIB);
    t_move(&link, HAUL_READ, KIB, KIB, KIB);
    CHECK_FILLED(buf, T_TARGET_SEED);
}

T_PAIR(rendezvous_publish_withdraw_and_publish_again)
{
    struct t_buf *buf = t_buf(t_memory(), 2 * KIB, own_seed());
    const char *address;
    haul_agent_t agent = listening_agent("", &address);
    haul_region_t region;

    if (t_initiator) {
        follow_changes(agent, connect_to(agent, address), buf);
        return;
    }
    EXPECT_MESSAGE(agent, "publish");
    region = t_region_at(agent, buf, 0, KIB, 0, "late");
    EXPECT_MESSAGE(agent, "withdraw");
    CHECK_OK(haul->region_deregister(region));
    EXPECT_MESSAGE(agent, "publish");
    t_region_at(agent, buf, KIB, KIB, 0, "late");
}

static void close_socket(void *fd)
{
    close(*(int *)fd);
}

/* A port that refuses connections, and that no other program gets while the case runs. */
static uint64_t reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    int *fd = t_alloc(sizeof(*fd)), on = 1;

    *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(*fd >= 0);
    t_defer(close_socket, fd);
    CHECK(!setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
    CHECK(!bind(*fd, (struct sockaddr *)&address, length));
    CHECK(!getsockname(*fd, (struct sockaddr *)&address, &length));
    return ntohs(address.sin_port);
}

T_PAIR(rendezvous_in_any_start_order)
{
    uint64_t port = t_initiator ? reserve_port() : 0;
    const char *address = loopback(port | t_swap_u64(t_other, port));
    char options[64];
    haul_agent_t agent = t_initiator ? t_agent("initiator", 0, NULL) : 0;

    t_barrier(t_other);
    if (!t_initiator) {
        t_sleep(INT64_C(3) * QUIET);
        snprintf(options, sizeof(options), "listen=%s", address);
        agent = t_agent("target", 0, options);
    }
    write_kv(agent, address);
}

T_CASE(rendezvous_gives_up_at_the_deadline)
{
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    const char *address = loopback(reserve_port());
    int64_t start = t_now();
    haul_peer_t peer;

    CHECK_ERROR(haul->peer_connect(agent, address, QUIET, &peer), HAUL_ETIMEDOUT, address);
    CHECK(t_now() - start >= QUIET);
}

struct latecomer {
    haul_agent_t agent;
    const char *address;
    atomic_bool waiting;
    atomic_int status;
};

/* The lookup ends when the destruction begins, which cannot finish while this runs. */
static void connect_during_destruction(const struct haul_event *event, void *arg)
{
    struct haul_region_info info = {.size = sizeof(info)};
    struct latecomer *late = arg;
    haul_peer_t peer;

    late->waiting = true;
    CHECK(haul->peer_lookup(event->peer, "never", HAUL_FOREVER, &info) < 0);
    late->status = haul->peer_connect(late->agent, late->address, QUIET, &peer);
}

T_CASE(rendezvous_goes_on_trying_while_the_listener_shuts_down)
{
    haul_agent_t agent = t_agent(NULL, 0, "listen=127.0.0.1:0");
    struct latecomer late = {.agent = t_agent(NULL, 0, NULL)};

    late.address = loopback(t_agent_info(agent).listen_port);
    CHECK_OK(haul->event_callback(agent, connect_during_destruction, &late));
    say(t_load(agent, t_export(agent, NULL)), "begin");
    CHECK_SOON(late.waiting);
    CHECK_SOON(haul->agent_destroy(agent) == HAUL_OK);
    CHECK_STATUS(late.status, HAUL_ETIMEDOUT);
}

T_CASE(rendezvous_port_in_use)
{
    haul_agent_t agent = t_agent(NULL, 0, "listen=127.0.0.1:0");
    char options[64];

    snprintf(options, sizeof(options), "listen=%s", loopback(t_agent_info(agent).listen_port));
    CHECK_ERROR(t_try_agent(NULL, 0, options, &agent), HAUL_ERESOURCE, "in use");
}

/* In a network namespace of its own, where "every interface" reaches nobody. */
T_ROLE(exposed)
{
    haul_agent_t agent;

    if (unshare(CLONE_NEWNET) && unshare(CLONE_NEWUSER | CLONE_NEWNET))
        t_skip("cannot make a network namespace");
    CHECK_ERROR(t_try_agent(NULL, 0, LOCAL_ONLY " bind=0.0.0.0 listen=0.0.0.0:0", &agent),
                HAUL_EINVAL, "key");
    t_agent(NULL, 0, LOCAL_ONLY " bind=0.0.0.0 listen=0.0.0.0:0 key=correct-horse");
}

T_CASE(rendezvous_beyond_loopback_needs_a_key)
{
    int status = t_reap(t_spawn("exposed", NULL));

    if (WIFEXITED(status) && WEXITSTATUS(status) == 77)
        t_skip("there is no network namespace to listen in");
    CHECK_EQ(status, 0);
}

T_PAIR(rendezvous_forgets_what_was_withdrawn_while_lost)
{
    const char *address;
    haul_agent_t agent = listening_agent("", &address);
    struct haul_region_info info = {.size = sizeof(info)};

    if (!t_initiator) {
        struct t_buf *buf = t_buf(t_memory(), 4096, own_seed());
        haul_region_t gone = t_region_at(agent, buf, 0, 100, 0, "gone");

        t_region_at(agent, buf, 100, 100, 0, "kept");
        CHECK_OK(haul->peer_remove(EXPECT_MESSAGE(agent, "drop me")));
        CHECK_OK(haul->region_deregister(gone));
        t_swap_u64(t_other, 0);
        return;
    }

    haul_peer_t peer = connect_to(agent, address);

    look_up(peer, "gone");
    say(peer, "drop me");
    t_swap_u64(t_other, 0);
    CHECK_SOON(t_peer_info(peer).state == HAUL_PEER_LOST);
    CHECK_EQ(connect_to(agent, address), peer);
    CHECK_STATUS(haul->peer_lookup(peer, "gone", 0, &info), HAUL_ENOTFOUND);
    look_up(peer, "kept");
    CHECK_EQ(t_peer_info(peer).region_count, 1);
}
