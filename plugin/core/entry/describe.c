/* Reports the facts about an agent, its options or a blob. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "plugin/base/error.h"
#include "plugin/base/nics.h"
#include "plugin/base/text.h"
#include "plugin/core/entry/report.h"
#include "plugin/core/state/agent.h"
#include "plugin/core/wire/blob.h"
#include "plugin/gpu/gpu.h"
#include "plugin/topo/topo.h"

static void describe_options(const struct hw_options *options, const struct hw_facts *facts)
{
    for (size_t i = 0; i < options->count; i++) {
        const struct hw_option *option = &options->items[i];
        const struct hw_option_def *def = option->def;
        bool hidden = def->type == HW_OPTION_SECRET && option->text[0];

        hw_fact(facts, "option", def->key, "value", "%s", hidden ? "(hidden)" : option->text);
        hw_fact(facts, "option", def->key, "source", "%s", option->source);
        hw_fact(facts, "option", def->key, "default", "%s", def->fallback ? def->fallback : "");
        hw_fact(facts, "option", def->key, "help", "%s", def->help);
    }
}

static void describe_contact(const struct nt_contact *contact, const struct hw_facts *facts)
{
    char list[NT_MAX_ADDRESSES * NT_ADDRESS_TEXT] = "";
    char text[NT_ADDRESS_TEXT];

    for (unsigned i = 0; i < contact->addresses.count; i++)
        hw_text_append(list, sizeof(list), "%s%s", i ? "," : "",
                       nt_address_text(&contact->addresses.items[i], text));
    hw_fact(facts, "agent", contact->name, "name", "%s", contact->name);
    hw_fact(facts, "agent", contact->name, "id", "%016" PRIx64, contact->id);
    hw_fact(facts, "agent", contact->name, "addresses", "%s", list);
}

static void describe_interface(const struct hw_nic *nic, bool named, const struct hw_facts *facts)
{
    struct nt_address address = nt_address_of_socket(nic->address);
    char text[NT_ADDRESS_TEXT];

    nt_address_text(&address, text);
    *strrchr(text, ':') = 0;
    hw_fact(facts, "interface", nic->name, "address", "%s", text);
    hw_fact(facts, "interface", nic->name, "state", "%s", nic->running ? "up" : "down");
    if (nic->speed)
        hw_fact(facts, "interface", nic->name, "gbit_per_s", "%g", (double)nic->speed / 1000);
    if (named)
        hw_fact(facts, "interface", nic->name, "named", "yes");
}

/* An interface without an address is of no more use than one that is absent. */
static void describe_missing(struct hw_nics *nics, const char *devices,
                             const struct hw_facts *facts)
{
    char names[256];

    for (size_t i = 0; i < nics->count; i++)
        if (!nics->items[i].port && !nics->items[i].address)
            nics->devices[i].name = "";
    if (hw_devices_unmatched(devices, nics->devices, nics->count, names, sizeof(names)))
        hw_fact(facts, "interface", "", "missing", "%s", names);
}

static void describe_interfaces(const char *devices, const struct hw_facts *facts)
{
    struct hw_nics nics;

    if (hw_nics_read(&nics))
        return;
    hw_nics_select(&nics, devices);
    describe_missing(&nics, devices, facts);
    for (size_t i = 0; i < nics.count; i++)
        if (nics.items[i].address && !nics.items[i].loopback)
            describe_interface(&nics.items[i],
                               hw_devices_named(devices) && hw_nics_rank(&nics, i) < nics.count,
                               facts);
    hw_nics_free(&nics);
}

static void describe_engine(struct hw_engine_slot *slot, const struct hw_facts *facts)
{
    const struct hw_engine_ops *ops = slot->engine.ops;
    char reason[HW_ERROR_SIZE];

    if (!hw_engine_open(slot)) {
        hw_fact(facts, "engine", ops->name, "available", "yes");
        if (ops->describe)
            ops->describe(&slot->engine, facts);
        return;
    }
    snprintf(reason, sizeof(reason), "%s", hw_error());
    hw_fact(facts, "engine", ops->name, "available", "no");
    hw_fact(facts, "engine", ops->name, "reason", "%s", reason);
    if (!slot->allowed || ops->remedy)
        hw_fact(facts, "engine", ops->name, "remedy", "%s",
                slot->allowed ? ops->remedy : "add it to the option engine, or set that to auto");
}

static int describe_agent(struct hw_agent *agent, const struct hw_facts *facts)
{
    pthread_mutex_lock(&agent->describe_lock);
    int status = hw_agent_check_open(agent);

    if (!status) {
        struct nt_contact contact;

        nt_self_contact(&agent->self, &contact);
        describe_contact(&contact, facts);
        for (int i = 0; i < HW_ENGINES; i++)
            describe_engine(&agent->engines[i], facts);
    }
    pthread_mutex_unlock(&agent->describe_lock);
    if (status)
        return status;
    describe_interfaces(hw_option_text(&agent->config.options, "devices"), facts);
    hw_gpu_describe(facts);
    hw_topo_describe(facts);
    describe_options(&agent->config.options, facts);
    return HAUL_OK;
}

int hw_describe(struct hw_agent *agent, const struct hw_facts *facts)
{
    struct hw_config config;

    if (agent)
        return describe_agent(agent, facts);

    int status = hw_config_load(&config, NULL, 0);

    if (status)
        return status;
    describe_options(&config.options, facts);
    hw_options_free(&config.options);
    return HAUL_OK;
}

static void describe_region(struct hw_reader *in, const struct hw_facts *facts)
{
    struct hw_region_record record;
    char item[24];

    hw_blob_get_region(in, &record);

    const struct hw_extent extent = record.extent;

    snprintf(item, sizeof(item), "%" PRIu64, extent.id);
    if (record.name[0])
        hw_fact(facts, "region", item, "name", "%s", record.name);
    hw_fact(facts, "region", item, "address", "%#" PRIx64, extent.address);
    hw_fact(facts, "region", item, "length", "%" PRIu64, extent.length);
    if (!hw_memory_is_known(&extent))
        hw_fact(facts, "region", item, "memory", "unknown (%u)", extent.memory);
    else
        hw_fact(facts, "region", item, "memory", "%s",
                extent.memory == HAUL_MEMORY_CUDA   ? "cuda"
                : extent.flags & HAUL_REGION_SHARED ? "shared"
                                                    : "host");
    if (extent.memory == HAUL_MEMORY_CUDA)
        hw_fact(facts, "region", item, "device", "%d", extent.device);
    hw_fact(facts, "region", item, "access", "%s",
            extent.flags & HAUL_REGION_READ_ONLY ? "read-only" : "read-write");
}

int hw_describe_blob(const void *data, size_t length, const struct hw_facts *facts)
{
    struct hw_blob blob;
    int status = hw_blob_parse(data, length, &blob);

    if (status)
        return status;
    hw_fact(facts, "blob", "format", "version", "%d", HW_BLOB_VERSION);
    hw_fact(facts, "blob", "format", "bytes", "%zu", length);
    hw_fact(facts, "blob", "format", "regions", "%u", blob.region_count);
    hw_fact(facts, "blob", "format", "reach", "%s",
            blob.scope == HW_SCOPE_ALL       ? "all regions"
            : blob.scope == HW_SCOPE_REGIONS ? "the listed regions"
                                             : "the listed ranges");
    describe_contact(&blob.contact, facts);
    for (uint32_t i = 0; i < blob.region_count; i++)
        describe_region(&blob.regions, facts);
    return HAUL_OK;
}
