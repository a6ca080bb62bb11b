/* Choosing, sending and comparing the addresses of ports. */
#include <netinet/in.h>
#include <stdlib.h>

#include "verbs_backend/rail.h"

static enum hv_family family_of(const union ibv_gid *gid, bool ethernet)
{
    struct in6_addr ip;

    memcpy(&ip, gid->raw, sizeof(ip));
    if (!ethernet || IN6_IS_ADDR_LINKLOCAL(&ip))
        return HV_LINK_LOCAL;
    return IN6_IS_ADDR_V4MAPPED(&ip) ? HV_IPV4 : HV_IPV6;
}

static bool is_self_assigned(const union ibv_gid *gid)
{
    return gid->raw[12] == 169 && gid->raw[13] == 254;
}

static void consider(const struct hv_rail *rail, const struct ibv_gid_entry *entry,
                     struct hv_address *address)
{
    enum hv_family family = family_of(&entry->gid, address->ethernet);
    int wanted = rail->engine->gid_index;

    if (entry->port_num != rail->port || entry->gid_index > UINT8_MAX)
        return;
    if (wanted >= 0 ? (int)entry->gid_index != wanted : entry->gid_type == IBV_GID_TYPE_ROCE_V1)
        return;
    /* The first of a family wins, unless it is an address that nobody configured. */
    if (hv_has(address->families, family) &&
        !(family == HV_IPV4 && is_self_assigned(&address->gids[family])))
        return;
    address->families |= 1u << family;
    address->gids[family] = entry->gid;
    address->gid_index[family] = (uint8_t)entry->gid_index;
}

int hv_rail_query(const struct hv_rail *rail, struct ibv_port_attr *attr,
                  struct hv_address *address)
{
    *attr = (struct ibv_port_attr){0};
    errno = hv_api.ibv_query_port(rail->context, rail->port, (struct _compat_ibv_port_attr *)attr);
    if (errno)
        return hw_fail(HAUL_EIO, "%s: cannot query the port: %m", rail->name);
    *address = (struct hv_address){.ethernet = attr->link_layer == IBV_LINK_LAYER_ETHERNET};

    size_t room = hw_max(attr->gid_tbl_len, 1) * rail->device.phys_port_cnt;
    struct ibv_gid_entry *table = calloc(room, sizeof(*table));

    if (!table)
        return hw_no_memory("a GID table");

    ssize_t count = hv_api._ibv_query_gid_table(rail->context, table, room, 0, sizeof(*table));

    for (ssize_t i = 0; i < count; i++)
        consider(rail, &table[i], address);
    free(table);
    if (count < 0) {
        errno = (int)-count;
        return hw_fail(HAUL_EIO, "%s: cannot read the GID table: %m", rail->name);
    }
    return HAUL_OK;
}

void hv_address_put(struct hw_writer *out, const struct hv_address *address)
{
    hw_put_int(out, address->ethernet, 1);
    hw_put_int(out, address->families, 1);
    hw_put(out, address->gids, sizeof(address->gids));
}

void hv_address_get(struct hw_reader *in, struct hv_address *address)
{
    address->ethernet = hw_get_int(in, 1);
    address->families = hw_get_int(in, 1) & ((1u << HV_FAMILIES) - 1);
    hw_get(in, address->gids, sizeof(address->gids));
}

int hv_address_family(const struct hv_address *a, const struct hv_address *b)
{
    return a->ethernet == b->ethernet ? __builtin_ffs((int)(a->families & b->families)) - 1 : -1;
}

/* A GID has no netmask: this takes the usual /24 and /64. */
bool hv_address_same_subnet(const struct hv_address *a, const struct hv_address *b)
{
    int family = hv_address_family(a, b);

    return family >= 0 &&
           !memcmp(a->gids[family].raw, b->gids[family].raw, family == HV_IPV4 ? 15 : 8);
}

bool hv_address_equal(const struct hv_address *a, const struct hv_address *b)
{
    int family = hv_address_family(a, b);

    return family >= 0 && !memcmp(a->gids[family].raw, b->gids[family].raw, sizeof(union ibv_gid));
}
