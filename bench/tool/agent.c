/* The greeting between the two ends, and the creation of each end's agent. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "bench/tool/end.h"

/* "HWBENCH" and the version of this conversation. */
#define GREETING UINT64_C(0x0148434e45425748)

struct options {
    struct haul_option list[MAX_OPTIONS + 8];
    size_t count;
};

/* Adds an option unless --option has it. */
static void set(struct options *options, const char *key, const char *value)
{
    for (size_t i = 0; i < options->count; i++)
        if (strcasecmp(options->list[i].key, key) == 0)
            return;
    if (*value)
        options->list[options->count++] = (struct haul_option){key, value};
}

static bool in_environment(const char *variable)
{
    const char *value = getenv(variable);

    return value && *value;
}

/* Keeps UCX on loopback when both ends are there. By default it would use every interface. */
static void confine_ucx(const char *device, bool loopback)
{
    if (loopback && !*device && !in_environment("HAULWAY_DEVICES"))
        setenv("UCX_NET_DEVICES", "lo", 0);
}

/* `last` is NULL, or a list that ends with a NULL key. It overrides --option. */
static haul_agent_t create(int control, const char *name, const char *engine, const char *device,
                           uint32_t agent_flags, const struct haul_option *last)
{
    struct options options = {.count = flags.option_count};
    char host[CONTROL_HOST_SIZE];
    haul_agent_t agent;

    confine_ucx(device, control_host(control, host));
    memcpy(options.list, flags.options, sizeof(flags.options));
    set(&options, "engine", engine);
    set(&options, "devices", device);
    if (flags.wait == WAIT_SLEEP)
        set(&options, "spin", "0");
    if (!in_environment("HAULWAY_BIND"))
        set(&options, "bind", host);
    if (!in_environment("HAULWAY_NOTIFY") && *engine && strcmp(engine, "auto") != 0 &&
        strcmp(engine, "local") != 0)
        set(&options, "notify", "tcp");
    for (; last && last->key; last++)
        options.list[options.count++] = *last;

    struct haul_agent_params params = {.size = sizeof(params),
                                       .flags = agent_flags,
                                       .name = name,
                                       .options = options.list,
                                       .option_count = options.count};

    must(haul->agent_create(&params, &agent), "create an agent");
    return agent;
}

static void swap_greetings(int control)
{
    control_put(control, GREETING);

    uint64_t greeting = control_get(control);

    if (greeting == CONTROL_KEY_GREETING)
        die("the other end has the option key, and this one has none");
    if (greeting != GREETING)
        die("the other end is not haulway-bench, or is of another version");
}

void greet_target(int control)
{
    swap_greetings(control);
    control_put(control, flags.wait);
    control_put_bytes(control, flags.engine, strlen(flags.engine));
    control_put_bytes(control, flags.peer_device, strlen(flags.peer_device));
}

haul_agent_t initiator_agent(int control)
{
    return create(control, "initiator", flags.engine, flags.device, HAUL_AGENT_PEER_EVENTS, NULL);
}

haul_agent_t target_agent(int control)
{
    swap_greetings(control);
    flags.wait = control_get_bounded(control, WAIT_SLEEP);

    char *engine = control_get_bytes(control, NULL), *device = control_get_bytes(control, NULL);
    haul_agent_t agent =
        create(control, "target", *flags.engine ? flags.engine : engine,
               flags.listen && *flags.device ? flags.device : device, HAUL_AGENT_PEER_EVENTS, NULL);

    free(engine);
    free(device);
    return agent;
}

haul_agent_t trial_agent(const struct end *end, uint32_t agent_flags, bool progress_thread)
{
    const struct haul_option thread[] = {{"progress_thread", progress_thread ? "on" : "off"}, {0}};

    return create(end->control, end->target ? "target" : "initiator", flags.engine,
                  end->target ? flags.peer_device : flags.device, agent_flags, thread);
}

haul_agent_t rendezvous_agent(int control, const char *address)
{
    const struct haul_option own[] = {
        {"listen", address}, {"engine", "tcp"}, {"progress_thread", "on"}, {0}};

    return create(control, "rendezvous", "tcp", "all", 0, own);
}
