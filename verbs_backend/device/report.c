/* Reports the rails' facts and counters, for describe() and metrics(). */
#include <arpa/inet.h>

#include "plugin/base/text.h"
#include "plugin/gpu/gpu.h"
#include "verbs_backend/device/rail.h"

#define MAX_GPUS 64

static const char *atomics_of(const struct hv_rail *rail)
{
    if (rail->device.atomic_cap == IBV_ATOMIC_GLOB)
        return "global";
    return rail->device.atomic_cap == IBV_ATOMIC_HCA ? "within the NIC" : "none";
}

static void describe_gids(const struct hv_rail *rail, const struct hv_address *address,
                          const struct hw_facts *facts)
{
    static const char *const keys[HV_FAMILIES] = {"gid_ipv4", "gid_ipv6", "gid_link"};
    char text[INET6_ADDRSTRLEN];

    for (unsigned i = 0; i < HV_FAMILIES; i++)
        if (hv_has(address->families, i) &&
            inet_ntop(AF_INET6, address->gids[i].raw, text, sizeof(text)))
            hw_fact(facts, "nic", rail->name, keys[i], "%s (index %u)", text,
                    address->gid_index[i]);
    hw_fact(facts, "nic", rail->name, "gid_from", "%s", rail->engine->gid_index.source);
}

static void describe_path(const struct hv_rail *rail, const struct hv_port *port,
                          const struct hw_facts *facts)
{
    const struct hv_engine *engine = rail->engine;
    struct hv_setting class = hv_traffic_class(rail, port->address.ethernet);
    uint16_t index;
    uint16_t pkey;

    hw_fact(facts, "nic", rail->name, "traffic_class", "%d (%s)", class.value, class.source);
    hw_fact(facts, "nic", rail->name, "service_level", "%d (%s)", engine->service_level.value,
            engine->service_level.source);
    if (!port->address.ethernet && !hv_rail_pkey(rail, port, &index, &pkey))
        hw_fact(facts, "nic", rail->name, "pkey", "%#06x at index %u (%s)", pkey, index,
                engine->pkey.source);
}

/* Lists the GPUs that have no live rail nearer than this one. */
static void describe_gpus(const struct hv_rail *rail, const struct hw_facts *facts)
{
    const struct hv_engine *engine = rail->engine;
    char list[HW_ERROR_SIZE] = "";
    struct hw_place place;
    char pci[16];

    for (int gpu = 0; rail->place.path[0] && gpu < MAX_GPUS && !hw_gpu_pci_address(gpu, pci);
         gpu++) {
        hw_topo_find_pci(engine->sysfs, pci, &place);
        if (place.path[0] &&
            hv_has(hv_rails_near(engine, &place, hv_rails_live(engine)), rail->index))
            hw_text_append(list, sizeof(list), "%s%d (%s%s)", list[0] ? ", " : "", gpu,
                           hw_topo_is_far(&place, &rail->place) ? "far: " : "",
                           hw_topo_distance_text(hw_topo_distance(&place, &rail->place)));
    }
    if (list[0])
        hw_fact(facts, "nic", rail->name, "nearest_to_gpus", "%s", list);
}

static void describe_rail(struct hv_rail *rail, const struct hw_facts *facts)
{
    const char *name = rail->name;
    char unused[sizeof(rail->unused)];
    struct hv_port port;

    pthread_mutex_lock(&rail->lock);
    memcpy(unused, rail->unused, sizeof(unused));
    pthread_mutex_unlock(&rail->lock);
    if (!rail->context || hv_rail_query(rail, &port)) {
        hw_fact(facts, "nic", name, "state", "%s", rail->context ? hw_error() : unused);
        return;
    }
    hw_fact(facts, "nic", name, "state", port.attr.state == IBV_PORT_ACTIVE ? "active" : "down");
    if (unused[0])
        hw_fact(facts, "nic", name, "not_used", "%s", unused);
    hw_fact(facts, "nic", name, "chosen_by", "%s", rail->engine->devices_source);
    hw_fact(facts, "nic", name, "link", port.address.ethernet ? "RoCE" : "InfiniBand");
    hw_fact(facts, "nic", name, "gbit_per_s", "%g", hv_port_gbit(&port.attr));
    hw_fact(facts, "nic", name, "mtu", "%u", 128u << port.attr.active_mtu);
    describe_gids(rail, &port.address, facts);
    describe_path(rail, &port, facts);
    hw_fact(facts, "nic", name, "atomics", "%s", atomics_of(rail));
    if (rail->place.node >= 0)
        hw_fact(facts, "nic", name, "numa_node", "%d", rail->place.node);
    if (rail->place.path[0])
        hw_fact(facts, "nic", name, "pci", "%s", rail->place.path);
    describe_gpus(rail, facts);
}

void hv_describe(struct hw_engine *core, const struct hw_facts *facts)
{
    struct hv_engine *engine = core->priv;

    pthread_rwlock_rdlock(&engine->device_lock);
    for (unsigned i = 0; i < engine->rail_count; i++)
        describe_rail(engine->rails[i], facts);
    pthread_rwlock_unlock(&engine->device_lock);
}

void hv_metrics(struct hw_engine *core, hw_metric_fn fn, void *arg)
{
    static const char *const names[HV_COUNTERS] = {"work_requests", "doorbells", "completions",
                                                   "bytes",         "errors",    "retries"};
    const struct hv_engine *engine = core->priv;

    for (unsigned i = 0; i < engine->rail_count; i++)
        for (unsigned k = 0; k < HV_COUNTERS; k++)
            fn(names[k], engine->rails[i]->name, engine->rails[i]->counters[k], arg);
}
