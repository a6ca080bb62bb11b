/* Serves one test. A worker listens, and passes the client's requests to the first process. */
#include "tools/info/server.h"

#include <math.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "tools/info/agents.h"
#include "tools/info/budget.h"
#include "tools/info/host.h"
#include "tools/info/limit.h"
#include "tools/info/schedule.h"
#include "tools/info/survey.h"
#include "tools/info/target.h"
#include "tools/info/verdict.h"

/* How much longer than its client's test a server waits for the goodbye. */
#define EXTRA_SECONDS 3

struct server {
    struct survey survey;
    struct plan plan;
    double end;
};

/* A request's `seconds`, kept within bounds whatever it says. */
static double seconds_of(const struct facts *request, double least, double most)
{
    double seconds = noted_figure(request, "seconds");

    return seconds > most ? most : seconds > least ? seconds : least;
}

/* In the listener: takes a request that is not a target's. */
static void pass_on(haul_agent_t agent, const struct haul_event *event, struct facts *request,
                    uint64_t *client)
{
    struct facts answer = {0};

    if (!*client && same(noted(request, "do"), "start")) {
        *client = event->peer_id;
        test_seconds = seconds_of(request, MIN_SECONDS, MAX_SECONDS);
    }
    if (event->peer_id != *client) {
        note(&answer, "refusal", "the server is in another test");
    } else if (same(noted(request, "do"), "goodbye")) {
        facts_notify(event->peer, &answer);
        haul->agent_destroy(agent);
        parent_send(request);
        parent_receive();
    } else {
        parent_send(request);
        answer = parent_receive();
    }
    facts_notify(event->peer, &answer);
}

/* A name may stand for several addresses, so only the socket knows which one it has. */
static void note_bound_host(struct facts *message, unsigned port)
{
    for (int fd = 0; fd < FD_SETSIZE; fd++) {
        struct sockaddr_storage bound;
        socklen_t length = sizeof(bound), size = sizeof(int);
        char host[NI_MAXHOST], service[NI_MAXSERV];
        int listens = 0;

        if (!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) && listens &&
            !getsockname(fd, (struct sockaddr *)&bound, &length) &&
            !getnameinfo((struct sockaddr *)&bound, length, host, sizeof(host), service,
                         sizeof(service), NI_NUMERICHOST | NI_NUMERICSERV) &&
            strtoul(service, NULL, 10) == port)
            note(message, "host", strchr(host, ':') ? "[%s]" : "%s", host);
    }
}

static void print_address(const char *given, const struct facts *bound)
{
    const char *host = noted(bound, "host"), *port = noted(bound, "port");

    if ((starts(host, "127.") || same(host, "[::1]")) && !starts(given, host))
        fprintf(stderr,
                "warning: that name resolves to the loopback address %s, which no other machine "
                "can reach. To serve one, use --serve :%s instead.\n",
                host, port);
    fprintf(stderr, "listening on %s:%s\n", host, port);
}

static void listen_for_a_client(const void *address)
{
    struct haul_agent_info info = {sizeof(info)};
    struct facts message = {0};
    struct target target;
    haul_agent_t agent;
    uint64_t client = 0;

    options_for_a_worker("10s");
    must(agent_open(&(struct haul_option){"listen", address}, 1, HAUL_AGENT_PEER_EVENTS, &agent),
         "serve");
    target_open(&target, agent, MEMORY_HOST, 0);
    must(haul->agent_info(agent, &info), "find the port");
    note_number(&message, "port", info.listen_port);
    note_bound_host(&message, info.listen_port);
    parent_send(&message);
    for (const struct haul_event *event;; haul->event_free(event)) {
        must(haul->event_next(agent, HAUL_FOREVER, &event), "wait for the test");
        if (event->type == HAUL_EVENT_PEER_LOST && event->peer_id == client)
            die("the client went before the end of the test: %s", event->reason);
        if (event->type != HAUL_EVENT_NOTIFICATION)
            continue;
        facts_unpack(&message, event->message, event->message_length);
        if (!target_obey(&target, event->peer, &message))
            pass_on(agent, event, &message, &client);
        facts_free(&message);
    }
}

static void start(struct server *server, struct facts *answer)
{
    const struct facts *machine = &server->survey.machine;
    double surveyed = now() + SURVEY_SHARE * test_seconds;

    server->end = now() + test_seconds;
    options_hide_warnings();
    survey_start(&server->survey, surveyed);
    survey_await(&server->survey, surveyed);
    host_plan(&server->plan, machine, true);
    FOR_EACH_FACT(at, machine) {
        struct endpoint rail = {.engine = machine_rail(machine, at), .is_public = true};

        snprintf(rail.rail, sizeof(rail.rail), "%s", at->item);
        if (rail.engine)
            plan_endpoint(&server->plan, rail, "%s", at->item);
    }
    plan_start(&server->plan, deadline_of(START_SHARE, server->end));
    facts_append(answer, machine);
    for (const struct endpoint *endpoint = server->plan.endpoints; endpoint;
         endpoint = endpoint->next)
        FOR_EACH_FACT(at, &endpoint->state)
            if (endpoint->is_public)
                facts_add("endpoint", endpoint->name, at->key, at->value, answer);
}

static void obey(struct server *server, const struct facts *request, struct facts *answer)
{
    const char *action = noted(request, "do");
    double deadline = now() + seconds_of(request, 0, server->end - now());

    if (same(action, "start") && isinf(server->end)) {
        test_seconds = seconds_of(request, MIN_SECONDS, MAX_SECONDS);
        start(server, answer);
    } else if (same(action, "host")) {
        schedule_run(&server->plan, HOST_SECTION, deadline);
        verdicts_add(&server->plan, HOST_SECTION, answer);
    } else if (same(action, "measure")) {
        note_figure(answer, "gbps", loopback_gbps(deadline));
    } else {
        note(answer, "refusal", "the server does not know the request: is it another release?");
    }
}

void serve(const char *address)
{
    struct server server = {.end = INFINITY};
    struct worker listener;
    struct facts request = {0};

    if (!strchr(address, ':'))
        refuse("'%s' is not HOST:PORT, such as 127.0.0.1:7000, or :7000 for all", address);
    option_follow(address);
    worker_start(&listener, listen_for_a_client, address);

    enum reception reception = worker_receive(&listener, now() + test_seconds, &request);

    if (reception != RECEIVED)
        die("%s", reception == ENDED ? noted(&request, "reason")
                                     : "cannot serve: a call of a NIC's driver hangs");
    print_address(address, &request);
    for (;;) {
        struct facts answer = {0};

        facts_free(&request);
        reception = worker_receive(&listener, server.end + EXTRA_SECONDS, &request);
        if (reception != RECEIVED)
            die("%s", reception == ENDED ? noted(&request, "reason")
                                         : "the client did not end its test in time");
        if (same(noted(&request, "do"), "goodbye"))
            break;
        obey(&server, &request, &answer);
        worker_send(&listener, &answer);
    }
    facts_free(&request);
    worker_stop(&listener);
    plan_close(&server.plan);
    survey_close(&server.survey);
    workers_reap();
}
