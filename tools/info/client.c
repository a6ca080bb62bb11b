/* Connects to the server in a worker, which passes requests and answers on. */
#include "tools/info/client.h"

#include <netdb.h>
#include <string.h>
#include <unistd.h>

#include "tools/info/agents.h"
#include "tools/info/budget.h"
#include "tools/info/way.h"

#define GOODBYE_SECONDS 0.7

static const char *remedy_of(int status)
{
    if (status == HAUL_EDENIED)
        return "give both ends the same HAULWAY_KEY";
    if (status == HAUL_EVERSION)
        return "install the same release on both machines";
    if (status == HAUL_ENOPATH)
        return "both machines need a build with OpenSSL";
    if (status == HAUL_ENOTFOUND)
        return "another program listens there: give haulway-info --serve a port of its own";
    if (status == HAUL_ELOST)
        return "that port answers, but the agent's own does not: give the server a range such as "
               "--option bind=:7000-7099 and open it; behind NAT, set advertise too";
    return "the server must be running, and its port open. It prints the address that it listens "
           "on: if that is another, start it with --serve :PORT";
}

static void note_host(struct facts *link, const char *key, const struct sockaddr *address,
                      socklen_t length)
{
    char host[NI_MAXHOST];

    if (!getnameinfo(address, length, host, sizeof(host), NULL, 0, NI_NUMERICHOST))
        note(link, key, strchr(host, ':') ? "[%s]" : "%s", host);
}

/* Connecting a UDP socket sends nothing. */
void note_addresses(struct facts *link, const char *address)
{
    const char *port = strrchr(address, ':');
    int bracket = address[0] == '[';
    struct sockaddr_storage own;
    socklen_t length = sizeof(own);
    struct addrinfo *found;
    char host[NI_MAXHOST];

    if (!port)
        return;
    snprintf(host, sizeof(host), "%.*s", (int)(port - address) - 2 * bracket, address + bracket);
    if (getaddrinfo(host, port + 1, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found))
        return;

    int fd = socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    note_host(link, "server_address", found->ai_addr, found->ai_addrlen);
    if (fd >= 0 && !connect(fd, found->ai_addr, found->ai_addrlen) &&
        !getsockname(fd, (struct sockaddr *)&own, &length))
        note_host(link, "own_address", (struct sockaddr *)&own, length);
    if (fd >= 0)
        close(fd);
    freeaddrinfo(found);
}

static struct facts connect_to(haul_agent_t agent, const char *address, haul_peer_t *peer)
{
    struct haul_region_info region = {sizeof(region)};
    struct haul_peer_info info = {sizeof(info)};
    struct facts link = {0};
    int status = haul->peer_connect(agent, address, CONNECT_US, peer);

    if (!status)
        status = haul->peer_lookup(*peer, TARGET_REGION, CONNECT_US / 5, &region);
    note_addresses(&link, address);
    if (status) {
        note(&link, status == HAUL_EINVAL ? "refusal" : "reason", "%s", haul->last_error());
        note(&link, "remedy", "%s",
             *noted(&link, "server_address") ? remedy_of(status)
                                             : "this machine cannot resolve that name: check its "
                                               "spelling, or give the server's IP address");
        return link;
    }
    must(haul->peer_info(*peer, &info), "ask about the peer");
    note(&link, "peer", "%s", info.name);
    note(&link, "over", info.flags & HAUL_PEER_SAME_HOST ? "shared memory" : "TCP");
    note(&link, "encryption", info.flags & HAUL_PEER_SAME_HOST ? "local" : "on");
    return link;
}

static void pass_answer_on(haul_agent_t agent)
{
    for (bool answered = false; !answered;) {
        const struct haul_event *event;
        struct facts answer = {0};

        must(haul->event_next(agent, HAUL_FOREVER, &event), "wait for the server");
        if (event->type == HAUL_EVENT_PEER_LOST)
            die("the server is lost: %s", *event->reason ? event->reason : "it has left");
        answered = event->type == HAUL_EVENT_NOTIFICATION;
        if (answered) {
            facts_unpack(&answer, event->message, event->message_length);
            parent_send(&answer);
        }
        haul->event_free(event);
    }
}

/* Its agent moves no data, so it opens no NIC. */
static void run(const void *address)
{
    haul_agent_t agent;
    haul_peer_t peer = 0;

    options_for_a_worker("5s");
    options_hide_warnings();
    options_free_the_ports();
    must(agent_open(&(struct haul_option){"engine", "local"}, 1, HAUL_AGENT_PEER_EVENTS, &agent),
         "create an agent with these options");

    struct facts message = connect_to(agent, address, &peer);

    parent_send(&message);
    for (;;) {
        message = parent_receive();
        if (facts_notify(peer, &message))
            die("the server is lost: %s", haul->last_error());
        pass_answer_on(agent);
    }
}

static void give_up(struct client *client, const char *reason, const char *remedy)
{
    if (!*noted(&client->link, "reason")) {
        note(&client->link, "reason", "%s", reason);
        note(&client->link, "remedy", "%s", remedy);
    }
    worker_stop(&client->worker);
}

bool client_open(struct client *client, const char *address, double deadline)
{
    *client = (struct client){address};
    worker_start(&client->worker, run, address);

    enum reception reception = worker_receive(&client->worker, deadline, &client->link);

    if (reception == ENDED)
        die("%s", noted(&client->link, "reason"));
    if (*noted(&client->link, "refusal"))
        refuse("--peer: %s", noted(&client->link, "refusal"));
    if (reception == RECEIVED && !*noted(&client->link, "reason"))
        return true;
    give_up(client, "no server answered at that address in time", remedy_of(HAUL_ETIMEDOUT));
    return false;
}

void client_send(struct client *client, const char *action, double seconds)
{
    struct facts request = {0};

    note(&request, "do", "%s", action);
    note(&request, "seconds", "%f", seconds);
    worker_send(&client->worker, &request);
}

bool client_await(struct client *client, double deadline, struct facts *answer)
{
    enum reception reception = worker_receive(&client->worker, deadline, answer);

    if (reception == RECEIVED && !*noted(answer, "refusal"))
        return true;
    if (reception == RECEIVED)
        give_up(client, noted(answer, "refusal"), "start a server for each test");
    else
        give_up(client, reception == ENDED ? noted(answer, "reason") : "the server did not answer",
                "see whether haulway-info still runs there, and what it has printed");
    facts_free(answer);
    return false;
}

void client_close(struct client *client)
{
    struct facts answer = {0};

    client_send(client, "goodbye", 0);
    client_await(client, now() + GOODBYE_SECONDS, &answer);
    worker_stop(&client->worker);
    facts_free(&answer);
    facts_free(&client->link);
}
