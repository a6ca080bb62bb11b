/* Serves a test of two machines, and one of this machine alone. */
#include "tools/info/server.h"

#include <stdlib.h>
#include <string.h>

#include "tools/info/agents.h"
#include "tools/info/trial.h"

struct server {
    haul_agent_t agent;
    void *memory;
    unsigned port;
};

static int server_open(struct server *server, const struct haul_option *options, size_t count)
{
    struct haul_agent_info info = {sizeof(info)};
    haul_region_t region;
    int status = agent_open(options, count, &server->agent);

    if (status)
        return status;
    server->memory = allocate(TRIAL_BYTES, 1);

    const struct haul_region_params params = {sizeof(params), 0, server->memory, TRIAL_BYTES,
                                              TRIAL_REGION};

    must(haul->region_register(server->agent, &params, &region), "register memory");
    must(haul->agent_info(server->agent, &info), "find the port");
    server->port = info.listen_port;
    return HAUL_OK;
}

static void server_close(struct server *server)
{
    agent_close(server->agent);
    free(server->memory);
}

double loopback_gbps(void)
{
    static const struct haul_option options[] = {{"notify", "tcp"}, {"bind", "127.0.0.1"},
                                                 {"advertise", ""}, {"devices", ""},
                                                 {"engine", "tcp"}, {"listen", "127.0.0.1:0"}};
    struct trial trial = {"tcp", .options = options, .option_count = COUNT(options) - 1};
    struct server server;
    char address[32];

    if (server_open(&server, options, COUNT(options)))
        return 0;
    snprintf(address, sizeof(address), "127.0.0.1:%u", server.port);
    trial_run(&trial, address);
    server_close(&server);
    return trial_gbps(&trial);
}

/* Returns false when the test is over. */
static bool obey(const struct haul_event *event)
{
    char text[32];

    if (event->type != HAUL_EVENT_NOTIFICATION)
        return true;
    if (!strcmp(event->message, SERVER_MEASURE))
        haul->notify(event->peer, text,
                     (size_t)snprintf(text, sizeof(text), "%g", loopback_gbps()));
    return strcmp(event->message, SERVER_GOODBYE) != 0;
}

void serve(const char *address)
{
    const char *colon = strrchr(address, ':');
    const struct haul_event *event;
    struct server server;

    if (!colon)
        refuse("'%s' is not HOST:PORT, such as 127.0.0.1:7000, or :7000 for all", address);
    option_follow(address);
    must(server_open(&server, &(struct haul_option){"listen", address}, 1), "serve");
    fprintf(stderr, "listening on %.*s:%u\n", (int)(colon - address), address, server.port);
    for (bool goes_on = true; goes_on; haul->event_free(event)) {
        must(haul->event_next(server.agent, HAUL_FOREVER, &event), "wait for the test");
        goes_on = obey(event);
    }
    server_close(&server);
}
