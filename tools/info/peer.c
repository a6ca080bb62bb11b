/* Chooses the trials of a test of two machines, and reports them with their remedies. */
#include "tools/info/peer.h"

#include <stdlib.h>
#include <string.h>

#include "tools/info/agents.h"
#include "tools/info/limit.h"
#include "tools/info/server.h"

struct fact {
    char *section, *item, *key, *value;
};

struct test {
    const char *address;
    struct printer *printer;
    struct fact *facts; /* of this machine */
    size_t fact_count;
    struct trial automatic; /* the trial `auto`, once it has worked */
};

static const struct engine {
    const char *name;
    const char *remedy; /* for when it starts here, and does not reach the peer */
    const char *rail_section, *rail_key, *rail_value; /* the fact that each of its rails has */
} engines[] = {
    {"local", "run both in one network namespace, with notify=auto"},
    {"verbs",
     "run haulway-info on both machines: each needs an active port, with an address that the "
     "other's reaches",
     "nic", "state", "active"},
    {"ucx", "install UCX on both machines; over TCP, set engine=ucx on both, set "
            "UCX_TCP_PORT_RANGE and open it both ways; or use engine=auto, which needs none of it"},
    {"tcp",
     "the peer needs an option engine that allows it; each "
     "interface in devices needs a route to the peer",
     "interface", "named", "yes"},
};

static char *copy(const char *text)
{
    return memcpy(allocate(strlen(text) + 1, 1), text, strlen(text));
}

static void keep_fact(const char *section, const char *item, const char *key, const char *value,
                      void *arg)
{
    struct test *test = arg;

    test->facts = reallocate(test->facts, test->fact_count + 1, sizeof(*test->facts));
    test->facts[test->fact_count++] =
        (struct fact){copy(section), copy(item), copy(key), copy(value)};
}

static void free_facts(struct test *test)
{
    for (struct fact *at = test->facts; at < test->facts + test->fact_count; at++) {
        free(at->section);
        free(at->item);
        free(at->key);
        free(at->value);
    }
    free(test->facts);
}

/* "" if there is none. */
static const char *fact_of(const struct test *test, const char *section, const char *item,
                           const char *key)
{
    for (const struct fact *at = test->facts; at < test->facts + test->fact_count; at++)
        if (!strcmp(at->section, section) && !strcmp(at->item, item) && !strcmp(at->key, key))
            return at->value;
    return "";
}

static void report_failure(const struct test *test, const char *section, const char *item,
                           const char *reason, const char *remedy)
{
    print_fact(section, item, "works", "no", test->printer);
    print_fact(section, item, "reason", reason, test->printer);
    print_fact(section, item, "remedy", remedy, test->printer);
    flush_output();
}

static void report_figure(const struct test *test, const char *item, const char *key, double value)
{
    char text[32];

    snprintf(text, sizeof(text), value < 100 ? "%.3g" : "%.0f", value);
    print_fact("trial", item, key, text, test->printer);
}

static const char *encryption_text(uint32_t encryption)
{
    return encryption == HAUL_ENCRYPTION_ON      ? "on"
           : encryption == HAUL_ENCRYPTION_LOCAL ? "local"
                                                 : "off";
}

static void report_limit(const struct test *test, const struct trial *trial)
{
    flush_output();

    unsigned max_streams =
        (unsigned)strtoul(fact_of(test, "engine", "tcp", "max_streams"), NULL, 10);
    const struct limit *limit = limit_find(trial, test->address, max_streams);

    print_fact("trial", "auto", "limit", limit ? limit->name : "unknown", test->printer);
    if (limit)
        print_fact("trial", "auto", "advice", limit->advice, test->printer);
}

static bool try_way(struct test *test, const char *engine, const char *rail, const char *remedy)
{
    struct trial trial = {engine, rail};
    char item[HAUL_MAX_NAME + 1];

    snprintf(item, sizeof(item), "%s%s%s", engine, rail ? " on " : "", rail ? rail : "");
    /* A long path takes seconds to measure. */
    if (!rail && !strcmp(engine, "tcp") && !strcmp(test->automatic.info.path, "tcp/staged"))
        trial = test->automatic;
    else
        trial_run(&trial, test->address);
    if (trial.reason[0]) {
        report_failure(test, "trial", item, trial.reason, remedy);
        return false;
    }
    print_fact("trial", item, "works", "yes", test->printer);
    print_fact("trial", item, "path", trial.info.path, test->printer);
    print_fact("trial", item, "encryption", encryption_text(trial.info.encryption), test->printer);
    if (!strcmp(engine, "auto") && trial.info.why[0])
        print_fact("trial", item, "why", trial.info.why, test->printer);
    report_figure(test, item, "write_gbyte_per_s", trial.write_gbps);
    report_figure(test, item, "read_gbyte_per_s", trial.read_gbps);
    report_figure(test, item, "round_trip_us", trial.round_trip_us);
    if (trial.streams)
        report_figure(test, item, "streams", trial.streams);
    if (!strcmp(engine, "auto")) {
        test->automatic = trial;
        report_limit(test, &trial);
    }
    flush_output();
    return true;
}

static void try_engine(struct test *test, const struct engine *engine)
{
    if (strcmp(fact_of(test, "engine", engine->name, "available"), "yes") != 0) {
        report_failure(test, "trial", engine->name, fact_of(test, "engine", engine->name, "reason"),
                       fact_of(test, "engine", engine->name, "remedy"));
        return;
    }
    try_way(test, engine->name, NULL, engine->remedy);
    for (const struct fact *at = test->facts; at < test->facts + test->fact_count; at++)
        if (engine->rail_section && !strcmp(at->section, engine->rail_section) &&
            !strcmp(at->key, engine->rail_key) && !strcmp(at->value, engine->rail_value))
            try_way(test, engine->name, at->item, engine->remedy);
}

static const char *link_remedy(int status)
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
    return "run haulway-info --serve with that address there, and open its port";
}

static bool open_link(const struct test *test, haul_agent_t agent, haul_peer_t *peer,
                      struct haul_peer_info *info)
{
    struct haul_region_info region = {sizeof(region)};
    int status = haul->peer_connect(agent, test->address, CONNECT_US, peer);

    if (status == HAUL_EINVAL)
        refuse("--peer: %s", haul->last_error());
    if (!status)
        status = haul->peer_lookup(*peer, TRIAL_REGION, CONNECT_US / 5, &region);
    if (status) {
        report_failure(test, "link", "", haul->last_error(), link_remedy(status));
        return false;
    }
    must(haul->peer_info(*peer, info), "ask about the peer");
    print_fact("link", "", "works", "yes", test->printer);
    print_fact("link", "", "peer", info->name, test->printer);
    print_fact("link", "", "over", info->flags & HAUL_PEER_SAME_HOST ? "shared memory" : "TCP",
               test->printer);
    print_fact("link", "", "encryption", info->flags & HAUL_PEER_SAME_HOST ? "local" : "on",
               test->printer);
    return true;
}

static haul_agent_t new_agent(void)
{
    haul_agent_t agent;

    must(agent_open(NULL, 0, &agent), "create an agent with these options");
    return agent;
}

static void say_goodbye(const char *address)
{
    haul_agent_t agent = new_agent();
    haul_peer_t peer;

    if (!haul->peer_connect(agent, address, CONNECT_US, &peer))
        haul->notify(peer, SERVER_GOODBYE, strlen(SERVER_GOODBYE));
    agent_close(agent);
}

/* It has one agent at a time, since the options may name a single port. */
bool test_peer(const char *address, struct printer *printer)
{
    struct test test = {address, printer};
    struct haul_peer_info info = {sizeof(info)};
    haul_peer_t peer;
    bool works = false;

    option_follow(address);
    option_suggest("timeout", "HAULWAY_TIMEOUT", "2s");

    haul_agent_t agent = new_agent();
    bool linked = open_link(&test, agent, &peer, &info);

    if (linked)
        must(haul->describe(agent, keep_fact, &test), "describe the machine");
    agent_close(agent);
    if (linked) {
        works = try_way(&test, "auto", NULL, "see each engine below");
        for (size_t i = 0; i < COUNT(engines); i++)
            if (info.flags & HAUL_PEER_SAME_HOST || strcmp(engines[i].name, "local") != 0)
                try_engine(&test, &engines[i]);
        say_goodbye(address);
        free_facts(&test);
    }
    print_end(printer);
    return works;
}
