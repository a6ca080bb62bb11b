/* Starts an endpoint's process, which takes its parent's orders and its peers' requests. */
#include "tools/info/endpoint.h"

#include <poll.h>
#include <stdlib.h>

#include "tools/info/agents.h"
#include "tools/info/stages.h"

static haul_agent_t open_agent(const struct endpoint *endpoint, struct facts *state)
{
    const struct haul_option options[] = {{"engine", endpoint->engine},
                                          {"devices", endpoint->rail}};
    size_t count = *endpoint->rail ? 2 : endpoint->engine != NULL;
    haul_agent_t agent;

    if (endpoint->is_public) {
        int status = agent_open(options, count, 0, &agent);

        if (!status)
            return agent;
        if (status == HAUL_ERESOURCE)
            note(state, "no_port", "%s", haul->last_error());
    }
    options_free_the_ports();
    if (agent_open(options, count, 0, &agent))
        die("%s", haul->last_error());
    return agent;
}

static void note_blob(haul_agent_t agent, struct facts *state)
{
    size_t length = 0;

    must(haul->blob_export(agent, NULL, NULL, &length), "export a blob");

    unsigned char *blob = allocate(length, 1);
    char *hex = allocate(2 * length + 1, 1);

    must(haul->blob_export(agent, NULL, blob, &length), "export a blob");
    for (size_t i = 0; i < length; i++)
        sprintf(hex + 2 * i, "%02x", blob[i]);
    note(state, "blob", "%s", hex);
    free(blob);
    free(hex);
}

static void obey_peers(struct target *target)
{
    const struct haul_event *event;

    while (!haul->event_next(target->agent, 0, &event)) {
        struct facts request = {0};

        if (event->type == HAUL_EVENT_NOTIFICATION)
            facts_unpack(&request, event->message, event->message_length);
        target_obey(target, event->peer, &request);
        facts_free(&request);
        haul->event_free(event);
    }
}

static void run(const void *arg)
{
    const struct endpoint *endpoint = arg;
    struct pollfd watched[] = {{parent_fd(), POLLIN}, {-1, POLLIN}};
    struct facts state = {0};
    struct target target;

    options_for_a_worker("2s");
    options_hide_warnings();
    target_open(&target, open_agent(endpoint, &state), endpoint->memory, endpoint->gpu);
    must(haul->event_fd(target.agent, &watched[1].fd), "wait for events");
    note_blob(target.agent, &state);
    parent_send(&state);
    for (;;) {
        if (poll(watched, COUNT(watched), -1) > 0 && watched[0].revents) {
            struct facts order = parent_receive();

            stage_run(&target, &order);
            facts_free(&order);
        }
        obey_peers(&target);
    }
}

void endpoint_start(struct endpoint *endpoint)
{
    worker_start(&endpoint->worker, run, endpoint);
}

void endpoint_await(struct endpoint *endpoint, double deadline)
{
    if (worker_receive(&endpoint->worker, deadline, &endpoint->state) == TIMED_OUT)
        endpoint_give_up(endpoint, "its process hangs while it starts");
}

void endpoint_give_up(struct endpoint *endpoint, const char *reason)
{
    if (!*noted(&endpoint->state, "reason"))
        note(&endpoint->state, "reason", "%s", reason);
    worker_stop(&endpoint->worker);
}
