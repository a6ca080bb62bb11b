/* Tells whether the CPUs, the streams or the network limit a check. */
#include "tools/info/limit.h"

#include <stdlib.h>
#include <string.h>

#include "tools/info/agents.h"
#include "tools/info/speed.h"

#define MOST_STREAMS 32
/* A rate is the CPUs' if it comes this near to what a machine does over loopback. */
#define CPU_SHARE 0.7
#define SLOWER_THAN_A_CPU 0.02 /* GB/s */
/* More streams count as faster if they gain this much. */
#define GAIN 1.3
/* A stream with this much in flight is near the limit of a socket's window. */
#define FULL_WINDOW 1e6
#define LEAST_SECONDS 2

struct limit {
    const char *name; /* one word, as the man page lists them */
    const char *advice;
};

/* A measurement over TCP, with an agent of its own. */
struct trial {
    const char *address; /* NULL for loopback */
    unsigned streams;    /* 0 leaves the option as it is */
    double deadline;
};

static const struct limit
    copies = {"cpu", "the CPUs copy the bytes within this machine"},
    own_cpu = {"cpu", "this machine's CPUs are the limit, since even its loopback is hardly "
                      "faster: give the program more CPUs, "
                      "or on a trusted network set encryption=off at both ends"},
    peer_cpu = {"peer_cpu", "the peer's CPUs are the limit, since even its loopback is hardly "
                            "faster: give its program more CPUs, "
                            "or on a trusted network set encryption=off at both ends"},
    streams = {"streams", "more streams are faster: leave the option tcp_streams at auto"},
    window = {"socket_window", "each stream's window is full: raise the last values of "
                               "net.ipv4.tcp_wmem and net.ipv4.tcp_rmem on both machines"},
    flow = {"flow", "the network limits each connection, and all 32 streams are in use: "
                    "spread the transfers over several agents"},
    network = {"network", "the CPUs could do more, and more streams gain nothing"},
    fabric = {"network", "no CPU touches the bytes, so it is the fabric or a NIC's PCIe link"};

/* Opens a second agent of this process as the target, and keeps later ones on loopback. */
static void aim_at_loopback(struct facts *order)
{
    static struct target target;
    struct haul_agent_info info = {sizeof(info)};
    const struct haul_option options[] = {{"engine", "tcp"}, {"listen", "127.0.0.1:0"}};
    haul_agent_t agent;

    option_drop("devices");
    option_set("notify", "tcp");
    option_set("bind", "127.0.0.1");
    must(agent_open(options, COUNT(options), 0, &agent), "create an agent");
    target_open(&target, agent, MEMORY_HOST, 0);
    must(haul->agent_info(agent, &info), "find the port");
    note(order, "address", "127.0.0.1:%u", info.listen_port);
}

static void run_trial(const void *arg)
{
    const struct trial *trial = arg;
    char count[16];
    const struct haul_option options[] = {{"engine", "tcp"}, {"tcp_streams", count}};
    struct facts order = {0};
    struct target own;
    haul_agent_t agent;
    struct way way;

    options_for_a_worker("2s");
    options_hide_warnings();
    options_free_the_ports();
    if (trial->address)
        note(&order, "address", "%s", trial->address);
    else
        aim_at_loopback(&order);
    snprintf(count, sizeof(count), "%u", trial->streams);
    must(agent_open(options, trial->streams ? 2 : 1, 0, &agent), "create an agent");
    target_open(&own, agent, MEMORY_HOST, 0);
    if (way_open(&way, &own, &order))
        speed_measure(&way, (trial->deadline - now()) * 0.6);
    facts_free(&order);
    parent_send(&way.found);
}

/* Returns 0 if it fails. */
static double trial_gbps(struct trial trial)
{
    struct facts found = {0};
    struct worker worker;

    worker_start(&worker, run_trial, &trial);
    worker_receive(&worker, trial.deadline, &found);
    worker_stop(&worker);

    double gbps = speed_best(&found);

    facts_free(&found);
    return gbps;
}

double loopback_gbps(double deadline)
{
    return trial_gbps((struct trial){.deadline = deadline});
}

/* Returns 0 if the server does not say. */
static double peer_loopback_gbps(struct client *client, double deadline)
{
    struct facts answer = {0};

    /* An answer that came too late would cost the link, and so the goodbye. */
    if (deadline - now() < LEAST_SECONDS)
        return 0;
    client_send(client, "measure", (deadline - now()) / 2);
    client_await(client, deadline, &answer);

    double gbps = noted_figure(&answer, "gbps");

    facts_free(&answer);
    return gbps;
}

static const struct limit *tcp_limit(const struct check *check, struct client *client,
                                     double deadline)
{
    unsigned long max_streams =
        strtoul(facts_get(check->near, "engine", "tcp", "max_streams"), NULL, 10);
    double gbps = speed_best(&check->found);

    if (gbps > SLOWER_THAN_A_CPU) {
        double own = loopback_gbps(deadline);
        double theirs = own ? peer_loopback_gbps(client, deadline) : 0;

        if (!theirs)
            return NULL;
        if (gbps > CPU_SHARE * (own < theirs ? own : theirs))
            return GAIN * theirs < own ? &peer_cpu : &own_cpu;
    }
    /* The library has tried more streams itself, unless it was not allowed to. */
    if (noted_number(&check->found, "streams") < max_streams)
        return &network;

    bool is_capped = max_streams < MOST_STREAMS;
    double other = trial_gbps(
        (struct trial){client->address, is_capped ? MOST_STREAMS : MOST_STREAMS / 2, deadline});

    if (!other)
        return NULL;
    if (is_capped)
        return other > GAIN * gbps ? &streams : &network;
    if (gbps < GAIN * other)
        return &network;

    double in_flight = gbps * 1e3 * noted_figure(&check->found, "round_trip_us");

    return in_flight / MOST_STREAMS > FULL_WINDOW ? &window : &flow;
}

void limit_find(struct check *check, struct client *client, double deadline)
{
    const char *path = noted(&check->found, "path");
    const struct limit *limit = same(path, "tcp/staged")   ? tcp_limit(check, client, deadline)
                                : starts(path, "local/")   ? &copies
                                : same(path, "verbs/rdma") ? &fabric
                                                           : NULL;

    note(&check->found, "limit", "%s", limit ? limit->name : "unknown");
    if (limit)
        note(&check->found, "advice", "%s", limit->advice);
}
