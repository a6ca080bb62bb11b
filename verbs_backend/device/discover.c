/* Finds the machine's ports, and makes rails of those that the options choose. */
#include <stdio.h>
#include <stdlib.h>

#include "plugin/base/devices.h"
#include "plugin/base/text.h"
#include "verbs_backend/qp/qp.h"

#define MAX_PORTS 512

struct search {
    struct hv_engine *engine;
    struct hw_device ports[MAX_PORTS];
    struct ibv_device *devices[MAX_PORTS]; /* of each port */
    size_t port_count;
    struct hv_rail *rails[MAX_PORTS]; /* the chosen ports that open */
    size_t rail_count;
    char why[HW_ERROR_SIZE]; /* what is not used */
};

static void note(struct search *search, const char *reason)
{
    hw_text_append(search->why, sizeof(search->why), "%s%s", search->why[0] ? "; " : "", reason);
}

static void list_ports(struct search *search, struct ibv_device *device)
{
    unsigned count = hw_topo_port_count(search->engine->sysfs, device->name);

    for (unsigned port = 1; port <= count && search->port_count < MAX_PORTS; port++) {
        search->devices[search->port_count] = device;
        search->ports[search->port_count++] = (struct hw_device){device->name, port};
    }
}

static bool names_a_port(const struct search *search, const char *list)
{
    struct hw_device_term term = {0};

    while (hw_devices_next(&list, &term))
        for (size_t i = 0; i < search->port_count; i++)
            if (hw_devices_match(&term, search->ports, search->port_count, i))
                return true;
    return false;
}

/* A list of UCX's that names only interfaces, such as "eth0", is meant for its TCP. */
static const char *choose_list(struct search *search)
{
    struct hv_engine *engine = search->engine;
    const char *own = hw_option_text(engine->core->options, "devices");
    const char *from_ucx = hv_ucx_net_devices();
    bool follows = !own[0] && from_ucx && names_a_port(search, from_ucx);

    snprintf(engine->devices_source, sizeof(engine->devices_source), "%s",
             follows  ? "UCX_NET_DEVICES"
             : own[0] ? "option devices"
                      : "default");
    return follows ? from_ucx : own;
}

static void note_unmatched(struct search *search, const char *list)
{
    char terms[256];

    if (!hw_devices_unmatched(list, search->ports, search->port_count, terms, sizeof(terms)))
        return;
    hw_set_error("there is no RDMA device or name:port %s; there is", terms);
    for (size_t i = 0; i < search->port_count; i++)
        hw_set_error("%s %s:%u", hw_error(), search->ports[i].name, search->ports[i].port);
    note(search, hw_error());
}

static void rail_free(struct hv_rail *rail)
{
    hv_rail_stop_workers(rail);
    hv_rail_close(rail);
    pthread_mutex_destroy(&rail->spares_lock);
    pthread_mutex_destroy(&rail->lock);
    free(rail);
}

static int add_rail(struct search *search, size_t index)
{
    struct hv_engine *engine = search->engine;
    const struct hw_device *port = &search->ports[index];
    struct hv_rail *rail = aligned_alloc(HW_CACHE_LINE, sizeof(*rail));

    if (!rail)
        return hw_no_memory("a rail");
    *rail = (struct hv_rail){.engine = engine, .port = port->port};
    pthread_mutex_init(&rail->lock, NULL);
    pthread_mutex_init(&rail->spares_lock, NULL);
    snprintf(rail->device_name, sizeof(rail->device_name), "%s", port->name);
    snprintf(rail->name, sizeof(rail->name), "%s", port->name);
    if (hw_topo_port_count(engine->sysfs, port->name) > 1)
        hw_text_append(rail->name, sizeof(rail->name), ":%u", port->port);
    hw_topo_find_nic(engine->sysfs, port->name, &rail->place);
    hv_rail_init_workers(rail);

    int status = hv_rail_open(rail, search->devices[index]);

    if (status)
        rail_free(rail);
    else
        search->rails[search->rail_count++] = rail;
    return status;
}

/* Hosts of one kind agree on this order, though they may name their NICs differently. */
static void number_by_pci(struct search *search)
{
    for (size_t i = 0; i < search->rail_count; i++) {
        unsigned before = 0;

        for (size_t k = 0; k < search->rail_count; k++) {
            int order = strcmp(search->rails[k]->place.path, search->rails[i]->place.path);

            before += order < 0 || (!order && k < i);
        }
        search->rails[i]->position = hw_min(before, UINT8_MAX);
    }
}

static double fastest_gbit(const struct search *search)
{
    double fastest = 0;

    for (size_t i = 0; i < search->rail_count; i++) {
        const struct hv_port *port = &search->rails[i]->seen;

        if (port->attr.state == IBV_PORT_ACTIVE && port->address.families &&
            hv_port_gbit(&port->attr) > fastest)
            fastest = hv_port_gbit(&port->attr);
    }
    return fastest;
}

/* Moves the rails in that state to the engine, as far as it has room. */
static void add_to_engine(struct search *search, enum hv_rail_state state)
{
    struct hv_engine *engine = search->engine;

    for (size_t i = 0; i < search->rail_count; i++) {
        struct hv_rail *rail = search->rails[i];

        if (!rail || rail->state != state)
            continue;
        search->rails[i] = NULL;
        if (engine->rail_count == HV_MAX_RAILS) {
            hw_set_error("%s is past the limit of %d rails", rail->name, HV_MAX_RAILS);
        } else if (!hw_watch(engine->core, rail->comp_channel->fd, NULL)) {
            rail->index = engine->rail_count;
            engine->rails[engine->rail_count++] = rail;
            continue;
        }
        note(search, hw_error());
        rail_free(rail);
    }
}

/* Whether some rail works, or may come to without a change of the options. */
static bool may_have_rail(const struct hv_engine *engine)
{
    for (unsigned i = 0; i < engine->rail_count; i++)
        if (engine->rails[i]->state == HV_RAIL_LIVE ||
            engine->rails[i]->seen.attr.state != IBV_PORT_ACTIVE ||
            (engine->gid_index.value < 0 && engine->pkey.value < 0))
            return true;
    return false;
}

static int open_chosen(struct search *search)
{
    struct hv_engine *engine = search->engine;
    const char *list = choose_list(search);
    size_t chosen[MAX_PORTS];
    size_t count = hw_devices_select(list, search->ports, search->port_count, chosen);

    engine->named = hw_devices_named(list);
    /* The list may name interfaces for TCP too, so this is news only if it names nothing else. */
    if (!count)
        note_unmatched(search, list);
    if (!count && !search->why[0])
        note(search, "all are excluded");
    for (size_t i = 0; i < count; i++)
        if (add_rail(search, chosen[i]))
            note(search, hw_error());
    number_by_pci(search);

    double fastest = fastest_gbit(search);

    for (size_t i = 0; i < search->rail_count; i++) {
        if (hv_rail_check(search->rails[i], fastest))
            note(search, hw_error());
        else
            search->rails[i]->state = HV_RAIL_LIVE;
    }
    /* The list is bounded, so the rails that work now go first. */
    add_to_engine(search, HV_RAIL_LIVE);
    add_to_engine(search, HV_RAIL_INACTIVE);
    if (!may_have_rail(engine)) {
        /* Core is silent about an engine that does not open, as on any host without NICs. */
        if (engine->rail_count)
            hw_log(HAUL_LOG_WARN, "verbs: no rail can be used: %s", search->why);
        hv_rails_close(engine);
        return hw_fail(HAUL_ENOPATH, "no usable RDMA device (%s): %s", engine->devices_source,
                       search->why);
    }
    if (search->why[0])
        hw_log(engine->named && list != hv_ucx_net_devices() ? HAUL_LOG_WARN : HAUL_LOG_INFO,
               "verbs: not used: %s", search->why);
    return HAUL_OK;
}

static int by_name(const void *a, const void *b)
{
    return strverscmp((*(struct ibv_device *const *)a)->name,
                      (*(struct ibv_device *const *)b)->name);
}

/* libibverbs honours SYSFS_PATH, and a device's own path shows what it took. */
static void find_sysfs(struct hv_engine *engine, const struct ibv_device *device)
{
    const char *end = strstr(device->ibdev_path, "/class/infiniband/");

    if (end)
        snprintf(engine->sysfs, sizeof(engine->sysfs), "%.*s", (int)(end - device->ibdev_path),
                 device->ibdev_path);
    else
        snprintf(engine->sysfs, sizeof(engine->sysfs), "/sys");
}

static int open_listed(struct hv_engine *engine, struct ibv_device **list, int count)
{
    struct search *search = calloc(1, sizeof(*search));

    if (!search)
        return hw_no_memory("a list of ports");
    /* Only kernels before 5.12 need it. It fails if the host has registered memory already. */
    if (hv_api.ibv_is_fork_initialized() == IBV_FORK_DISABLED && hv_api.ibv_fork_init())
        hw_log(HAUL_LOG_INFO, "verbs: on this kernel, a fork during a transfer is unsafe");
    qsort(list, count, sizeof(*list), by_name);
    find_sysfs(engine, list[0]);
    search->engine = engine;
    for (int i = 0; i < count; i++)
        list_ports(search, list[i]);

    int status = open_chosen(search);

    free(search);
    return status;
}

int hv_rails_open(struct hv_engine *engine)
{
    int count = 0;
    struct ibv_device **list = hv_api.ibv_get_device_list(&count);
    int status = list && count ? open_listed(engine, list, count)
                               : hw_fail(HAUL_ENOPATH, "this machine has no RDMA device");

    if (list)
        hv_api.ibv_free_device_list(list);
    return status;
}

void hv_rails_close(struct hv_engine *engine)
{
    while (engine->rail_count) {
        struct hv_rail *rail = engine->rails[--engine->rail_count];

        if (rail->comp_channel)
            hw_unwatch(engine->core, rail->comp_channel->fd);
        rail_free(rail);
    }
}
