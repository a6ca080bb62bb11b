/* Opens and closes one rail's device, and says whether its port is fit for use. */
#include <fcntl.h>

#include "plugin/base/text.h"
#include "verbs_backend/device/rail.h"

static bool unblock(int fd)
{
    return !fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

static int open_device(struct hv_rail *rail, struct ibv_device *device)
{
    struct hv_port port;

    if (device->transport_type != IBV_TRANSPORT_IB)
        return hw_fail(HAUL_ENOPATH, "%s is neither InfiniBand nor RoCE", device->name);
    rail->context = hv_api.ibv_open_device(device);
    if (!rail->context)
        return hw_fail(HAUL_ENOPATH, "cannot open %s: %m", device->name);
    errno = hv_api.ibv_query_device(rail->context, &rail->device);
    if (errno)
        return hw_fail(HAUL_EIO, "cannot query %s: %m", device->name);

    int status = hv_rail_query(rail, &port);

    if (status)
        return status;
    if (port.attr.max_msg_sz < HV_MIN_MESSAGE || !rail->device.max_qp_rd_atom)
        return hw_fail(HAUL_ENOPATH, "%s lacks RDMA reads or long messages", rail->name);
    rail->max_sge = hw_min(HV_MAX_SGE, hw_min(rail->device.max_sge, rail->device.max_sge_rd));
    rail->max_sge = hw_max(rail->max_sge, 1);
    rail->pd = hv_api.ibv_alloc_pd(rail->context);
    if (!rail->pd)
        return hw_fail(HAUL_ERESOURCE, "%s: cannot make a protection domain: %m", rail->name);
    rail->comp_channel = hv_api.ibv_create_comp_channel(rail->context);
    if (!rail->comp_channel || !unblock(rail->comp_channel->fd) ||
        !unblock(rail->context->async_fd))
        return hw_fail(HAUL_ERESOURCE, "%s: cannot make a completion channel: %m", rail->name);
    return HAUL_OK;
}

int hv_rail_open(struct hv_rail *rail, struct ibv_device *device)
{
    int status = open_device(rail, device);

    if (status)
        hv_rail_close(rail);
    else
        rail->state = HV_RAIL_INACTIVE;
    return status;
}

void hv_rail_close(struct hv_rail *rail)
{
    rail->state = HV_RAIL_CLOSED;
    if (rail->comp_channel)
        hv_api.ibv_destroy_comp_channel(rail->comp_channel);
    if (rail->pd)
        hv_api.ibv_dealloc_pd(rail->pd);
    if (rail->context)
        hv_api.ibv_close_device(rail->context);
    rail->comp_channel = NULL;
    rail->pd = NULL;
    rail->context = NULL;
}

static int check(const struct hv_rail *rail, const struct hv_port *port, double fastest_gbit)
{
    const struct hv_engine *engine = rail->engine;
    uint16_t index;
    uint16_t pkey;

    /* A port that the user named has its memory registered, and so serves the moment it is up. */
    if (port->attr.state != IBV_PORT_ACTIVE)
        return engine->named ? HAUL_OK : hw_fail(HAUL_ENOPATH, "%s is down", rail->name);
    if (!port->address.families && engine->gid_index.value >= 0)
        return hw_fail(HAUL_ENOPATH, "%s has no GID at index %d (%s)", rail->name,
                       engine->gid_index.value, engine->gid_index.source);
    if (!port->address.families)
        return hw_fail(HAUL_ENOPATH,
                       "%s has no RoCE v2 GID in this network namespace: give its interface an "
                       "address",
                       rail->name);
    if (!engine->named && 2 * hv_port_gbit(&port->attr) < fastest_gbit)
        return hw_fail(HAUL_ENOPATH, "%s has %g Gbit/s, beside a NIC of %g: name it in devices",
                       rail->name, hv_port_gbit(&port->attr), fastest_gbit);
    return hv_rail_pkey(rail, port, &index, &pkey);
}

int hv_rail_check(struct hv_rail *rail, double fastest_gbit)
{
    struct hv_port port = hv_rail_seen(rail);
    int status = check(rail, &port, fastest_gbit);

    pthread_mutex_lock(&rail->lock);
    hw_text_clean(rail->unused, sizeof(rail->unused), hw_error(), status ? strlen(hw_error()) : 0);
    pthread_mutex_unlock(&rail->lock);
    return status;
}

uint32_t hv_rails_live(const struct hv_engine *engine)
{
    uint32_t live = 0;

    for (unsigned i = 0; i < engine->rail_count; i++)
        live |= (uint32_t)(engine->rails[i]->state == HV_RAIL_LIVE) << i;
    return live;
}

uint32_t hv_rails_near(const struct hv_engine *engine, const struct hw_place *place, uint32_t among)
{
    const struct hw_place *places[HV_MAX_RAILS] = {0};
    unsigned indices[HV_MAX_RAILS];
    unsigned count = 0;
    uint32_t near = 0;

    for (unsigned i = 0; i < engine->rail_count; i++) {
        if (hv_has(among, i)) {
            places[count] = &engine->rails[i]->place;
            indices[count++] = i;
        }
    }

    uint64_t nearest = hw_topo_nearest(place, places, count);

    for (unsigned i = 0; i < count; i++)
        if (nearest >> i & 1)
            near |= 1u << indices[i];
    return near;
}
