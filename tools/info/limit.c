/* Tells whether the CPUs, the streams or the network limit a trial. */
#include "tools/info/limit.h"

#include <stdlib.h>
#include <string.h>

#include "tools/info/agents.h"
#include "tools/info/server.h"

#define MOST_STREAMS 32
/* A rate is the CPUs' if it comes this near to what a machine does over loopback. */
#define CPU_SHARE 0.7
#define SLOWER_THAN_A_CPU 0.02 /* GB/s */
/* More streams count as faster if they gain this much. */
#define GAIN 1.3
/* A stream with this much in flight is near the limit of a socket's window. */
#define FULL_WINDOW 1e6
#define MEASURE_US 30000000

static const struct limit
    copies = {"cpu", "the CPUs copy the bytes within this machine"},
    own_cpu = {"cpu", "this machine is little faster over loopback: give the program more CPUs, "
                      "or on a trusted network set encryption=off at both ends"},
    peer_cpu = {"peer_cpu", "the peer is little faster over loopback: give its program more CPUs, "
                            "or on a trusted network set encryption=off at both ends"},
    streams = {"streams", "more streams are faster: leave the option tcp_streams at auto"},
    window = {"socket_window", "each stream's window is full: raise the last values of "
                               "net.ipv4.tcp_wmem and net.ipv4.tcp_rmem on both machines"},
    flow = {"flow", "the network limits each connection, and all 32 streams are in use: "
                    "spread the transfers over several agents"},
    network = {"network", "the CPUs could do more, and more streams gain nothing"},
    fabric = {"network", "no CPU touches the bytes, so it is the fabric or a NIC's PCIe link"};

/* Returns 0 if the server does not say. */
static double peer_loopback_gbps(const char *address)
{
    const struct haul_event *event;
    haul_agent_t agent;
    haul_peer_t peer;
    double gbps = 0;

    if (agent_open(NULL, 0, &agent))
        return 0;

    bool waits = !haul->peer_connect(agent, address, CONNECT_US, &peer) &&
                 !haul->notify(peer, SERVER_MEASURE, strlen(SERVER_MEASURE));

    while (waits && !haul->event_next(agent, MEASURE_US, &event)) {
        if (event->type == HAUL_EVENT_NOTIFICATION)
            gbps = strtod(event->message, NULL);
        waits = event->type != HAUL_EVENT_NOTIFICATION && event->type != HAUL_EVENT_PEER_LOST;
        haul->event_free(event);
    }
    agent_close(agent);
    return gbps;
}

static double gbps_with_streams(const char *address, unsigned count)
{
    char text[16];
    const struct haul_option option = {"tcp_streams", text};
    struct trial trial = {"tcp", .options = &option, .option_count = 1};

    snprintf(text, sizeof(text), "%u", count);
    trial_run(&trial, address);
    return trial_gbps(&trial);
}

static const struct limit *tcp_limit(const struct trial *trial, const char *address,
                                     unsigned max_streams)
{
    double gbps = trial_gbps(trial);

    if (gbps > SLOWER_THAN_A_CPU) {
        double own = loopback_gbps();
        double theirs = peer_loopback_gbps(address);

        if (!own || !theirs)
            return NULL;
        if (gbps > CPU_SHARE * (own < theirs ? own : theirs))
            return GAIN * theirs < own ? &peer_cpu : &own_cpu;
    }
    /* The library has tried more streams itself, unless it was not allowed to. */
    if (trial->streams < max_streams)
        return &network;
    if (max_streams < MOST_STREAMS)
        return gbps_with_streams(address, MOST_STREAMS) > GAIN * gbps ? &streams : &network;
    if (gbps < GAIN * gbps_with_streams(address, MOST_STREAMS / 2))
        return &network;
    return gbps * 1e3 * trial->round_trip_us / MOST_STREAMS > FULL_WINDOW ? &window : &flow;
}

const struct limit *limit_find(const struct trial *trial, const char *address, unsigned max_streams)
{
    const char *path = trial->info.path;

    if (!strcmp(path, "tcp/staged"))
        return tcp_limit(trial, address, max_streams);
    if (!strncmp(path, "local/", strlen("local/")))
        return &copies;
    return strcmp(path, "verbs/rdma") == 0 ? &fabric : NULL;
}
