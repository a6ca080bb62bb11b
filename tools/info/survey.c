/* Describes this machine in a worker, and answers questions about either machine's facts. */
#include "tools/info/survey.h"

#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tools/info/agents.h"
#include "tools/info/bus.h"
#include "tools/info/rates.h"

/* Each fact goes out at once, since the next call of a driver may never return. */
static void pass_on(const char *section, const char *item, const char *key, const char *value,
                    void *arg)
{
    struct facts message = {0};

    if (same(section, "option") || same(section, "agent"))
        return;
    facts_add(section, item, key, value, arg);
    facts_add(section, item, key, value, &message);
    parent_send(&message);
}

static size_t count_rdma_ports(void)
{
    char pattern[PATH_MAX];
    glob_t found = {0};

    snprintf(pattern, sizeof(pattern), "%s/class/infiniband/*/ports/*", sysfs_root());
    glob(pattern, GLOB_NOSORT, NULL, &found);

    size_t count = found.gl_pathc;

    globfree(&found);
    return count;
}

static void run(const void *unused)
{
    struct facts machine = {0}, message = {0};
    char text[64];
    haul_agent_t agent;

    options_for_a_worker("2s");
    options_free_the_ports();
    must(agent_open(NULL, 0, 0, &agent), "create an agent with these options");
    read_line("/proc/sys/kernel/random", "boot_id", text, sizeof(text));
    note(&message, "boot_id", "%s", text);
    note(&message, "engines", "%s", option_given("engine") ?: "");
    note_number(&message, "rdma_ports", count_rdma_ports());
    note(&message, "gpus_chosen", "%s", getenv("CUDA_VISIBLE_DEVICES") ? "yes" : "");
    note(&message, "devices", "%s", option_given("devices") ?: "");
    bus_describe(&message);
    parent_send(&message);
    must(haul->describe(agent, pass_on, &machine), "describe the machine");
    rates_describe(&machine, &message);
    note(&message, "done", "yes");
    parent_send(&message);
    parent_receive();
}

static enum reception take_message(struct survey *survey, double deadline)
{
    struct facts message = {0};
    enum reception reception = worker_receive(&survey->worker, deadline, &message);

    facts_append(&survey->machine, &message);
    facts_free(&message);
    return reception;
}

void survey_start(struct survey *survey, double deadline)
{
    worker_start(&survey->worker, run, NULL);
    if (take_message(survey, deadline) == ENDED)
        die("%s", noted(&survey->machine, "reason"));
}

void survey_await(struct survey *survey, double deadline)
{
    struct facts *machine = &survey->machine;

    while (!*noted(machine, "done") && !*noted(machine, "reason")) {
        if (take_message(survey, deadline) != TIMED_OUT)
            continue;
        note(machine, "reason", "a call of the driver hangs while Haulway looks at %s",
             *facts_get(machine, "engine", "tcp", "available") ? "the GPUs" : "the NICs");
        worker_stop(&survey->worker);
    }
}

void survey_close(struct survey *survey)
{
    worker_stop(&survey->worker);
    facts_free(&survey->machine);
}

int machine_gpus(const struct facts *machine)
{
    int count = 0;

    FOR_EACH_FACT(at, machine)
        count += count < MAX_GPUS && same(at->section, "gpu") && same(at->key, "sms");
    return count;
}

bool machine_lacks(const struct facts *machine, const char *engine)
{
    return same(facts_get(machine, "engine", engine, "available"), "no");
}

bool machine_names_interfaces(const struct facts *machine)
{
    FOR_EACH_FACT(at, machine)
        if (same(at->section, "interface") && same(at->key, "named"))
            return true;
    return false;
}

bool machine_has_rdma(const struct facts *machine)
{
    const char *reason = facts_get(machine, "engine", "verbs", "reason");

    if (same(facts_get(machine, "engine", "verbs", "available"), "yes"))
        return true;
    if (starts(reason, "the option engine") || strstr(reason, "all are excluded"))
        return false;
    /* The option `devices` may name only interfaces. If it names nothing at all, that is a typo. */
    if (machine_names_interfaces(machine) && strstr(reason, "there is no RDMA device or name"))
        return false;
    return noted_number(machine, "rdma_ports") || starts(reason, "no usable RDMA device");
}

const char *machine_rail(const struct facts *machine, const struct fact *fact)
{
    if (same(fact->section, "interface") && same(fact->key, "named"))
        return machine_lacks(machine, "tcp") ? NULL : "tcp";
    if (same(fact->section, "nic") && same(fact->key, "state") && same(fact->value, "active"))
        return *facts_get(machine, "nic", fact->item, "not_used") ? NULL : "verbs";
    return NULL;
}
