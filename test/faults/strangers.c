/* Connections to an agent's ports from programs that are no peers. */
#include <errno.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/faults/rig/port.h"
#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

#define CROWD 1000

struct house {
    struct side *host;
    unsigned ports[2]; /* the notify port, and the one for peer_connect() */
};

static struct house open_house(const char *options, step_fn *before, int64_t arg)
{
    struct house house = {NULL, {port_reserve(), port_reserve()}};

    house.host =
        SIDE_APART("host",
                   text_of("notify=tcp key=sesame bind=127.0.0.1:%u listen=127.0.0.1:%u %s",
                           house.ports[0], house.ports[1], options),
                   HAUL_AGENT_PEER_EVENTS, .before = before, arg);
    return house;
}

static void check_peers_get_in(const struct house *house)
{
    struct side *guest = SIDE_HERE("guest", "notify=tcp key=sesame");
    haul_agent_t client = t_agent("client", 0, "notify=tcp key=sesame");
    int64_t start = t_now();
    haul_peer_t peer = 0;

    side_load(guest, house->host);
    ASK(guest, say_done, 0);
    ASK(house->host, expect_done, 0);
    CHECK_OK(
        haul->peer_connect(client, text_of("127.0.0.1:%u", house->ports[1]), t_timeout(), &peer));
    CHECK_OK(haul->notify(peer, "done", 4));
    ASK(house->host, expect_done, 0);
    CHECK_THAT(t_now() - start < 2 * SECOND * t_config.scale, "the peers were kept waiting");
}

/* Reads until the agent hangs up, and checks that it gave nothing away. */
static void expect_hang_up(int fd)
{
    char answer[4 * KIB];
    size_t length = 0;
    ssize_t got;

    do {
        CHECK_THAT(poll(&(struct pollfd){fd, POLLIN}, 1, (int)(t_timeout() / MS)) == 1,
                   "the stranger was not thrown out");
        got = recv(fd, answer + length, sizeof(answer) - length, 0);
        length += got > 0 ? (size_t)got : 0;
    } while (got > 0);
    CHECK(length < 512);
    CHECK(!memmem(answer, length, "sesame", 6));
    close(fd);
}

static void pester(unsigned port, const void *data, size_t length)
{
    int fd = port_connect(port);

    CHECK(fd >= 0);
    send(fd, data, length, MSG_NOSIGNAL);
    shutdown(fd, SHUT_WR);
    expect_hang_up(fd);
}

T_CASE(strangers_with_probes_and_garbage)
{
    static const char *const probes[] = {"", "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n",
                                         "SSH-2.0-OpenSSH_9.2\r\n", "\x16\x03\x01\x02",
                                         "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"};
    struct house house = open_house("", NULL, 0);
    char *garbage = t_alloc(64 * KIB);
    uint64_t random = t_config.seed;

    for (size_t p = 0; p < T_COUNT(house.ports); p++) {
        for (size_t i = 0; i < T_COUNT(probes); i++)
            pester(house.ports[p], probes[i], strlen(probes[i]));
        for (uint64_t seed = 0; seed < 64; seed++) {
            size_t length = 1 + t_random(&random) % (16 << seed % 13);

            t_pattern(garbage, length, seed, 0);
            pester(house.ports[p], garbage, length);
        }
        pester(house.ports[p], house.host->blob.data, house.host->blob.length / 4);
    }
    ASK(house.host, expect_no_event, 0);
    ASK(house.host, expect_filled, house.host->card.seed);
    check_peers_get_in(&house);
    side_end(house.host);
}

T_CASE(strangers_that_stay_silent_are_dropped)
{
    struct house house = open_house(text_of("timeout=%ums", 200 * t_config.scale), NULL, 0);
    int fds[] = {port_connect(house.ports[0]), port_connect(house.ports[1])};

    for (size_t p = 0; p < T_COUNT(fds); p++)
        expect_hang_up(fds[p]);
    ASK(house.host, expect_no_event, 0);
}

static STEP(limit_descriptors)
{
    struct rlimit limit;

    CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = (rlim_t)arg;
    return setrlimit(RLIMIT_NOFILE, &limit);
}

static STEP(open_many_files)
{
    int fds[256];

    for (size_t i = 0; i < T_COUNT(fds); i++)
        CHECK_THAT((fds[i] = dup(0)) >= 0 || errno != EMFILE, "strangers hold its descriptors");
    for (size_t i = 0; i < T_COUNT(fds); i++)
        close(fds[i]);
    return 0;
}

/* The host has the usual 1,024 descriptors, and needs some for itself. */
T_CASE(strangers_by_the_thousand)
{
    if (limit_descriptors(NULL, 2 * CROWD + 100))
        t_skip("the hard limit on descriptors is below %d", 2 * CROWD + 100);

    struct house house = open_house("timeout=10min", limit_descriptors, 1024);
    struct usage before = usage_of(house.host->process->pid);
    int *fds = t_alloc(2 * CROWD * sizeof(*fds));

    for (int i = 0; i < 2 * CROWD; i++) {
        CHECK((fds[i] = port_connect(house.ports[i % 2])) >= 0);
        if (i % 3 == 0)
            send(fds[i], "\x89", 1, MSG_NOSIGNAL);
    }
    ASK(house.host, expect_no_event, 0);
    check_peers_get_in(&house);
    ASK(house.host, open_many_files, 0);
    CHECK(usage_is_inflated() ||
          usage_of(house.host->process->pid).resident - before.resident < (int64_t)(8 * MIB));
    CHECK_SOON(usage_cpu(house.host->process->pid, 100 * MS) < 0.01);
    for (int i = 0; i < 2 * CROWD; i++)
        close(fds[i]);
    side_end(house.host);
}
