/* Reading a port; choosing, sending and comparing its addresses. */
#include <arpa/inet.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "plugin/topo/netns.h"
#include "verbs_backend/device/rail.h"

#define FULL_MEMBER 0x8000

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

/*
 * The table lists the GIDs of every network namespace. Asking the kernel is slow, so one that was
 * ours last time counts as ours.
 */
static bool is_ours(const struct ibv_gid_entry *entry, enum hv_family family,
                    const struct hv_address *before)
{
    if (hv_has(before->families, family) && before->gid_index[family] == entry->gid_index &&
        !memcmp(before->gids[family].raw, entry->gid.raw, sizeof(entry->gid.raw)))
        return true;
    return hw_netns_has(entry->ndev_ifindex, entry->gid.raw);
}

static void consider(const struct hv_rail *rail, const struct ibv_gid_entry *entry,
                     const struct hv_address *before, struct hv_address *address)
{
    enum hv_family family = family_of(&entry->gid, address->ethernet);
    int wanted = rail->engine->gid_index.value;

    if (entry->port_num != rail->port || entry->gid_index > UINT8_MAX)
        return;
    if (wanted >= 0 ? (int)entry->gid_index != wanted : entry->gid_type == IBV_GID_TYPE_ROCE_V1)
        return;
    /* The first of a family wins, unless it is an address that nobody configured. */
    if (hv_has(address->families, family) &&
        !(family == HV_IPV4 && is_self_assigned(&address->gids[family])))
        return;
    if (wanted < 0 && address->ethernet && !is_ours(entry, family, before))
        return;
    address->families |= 1u << family;
    address->gids[family] = entry->gid;
    address->gid_index[family] = (uint8_t)entry->gid_index;
}

struct hv_port hv_rail_seen(struct hv_rail *rail)
{
    pthread_mutex_lock(&rail->lock);

    struct hv_port port = rail->seen;

    pthread_mutex_unlock(&rail->lock);
    port.address.position = rail->position;
    return port;
}

static int read_gids(struct hv_rail *rail, struct hv_port *port)
{
    size_t room = hw_max(port->attr.gid_tbl_len, 1) * rail->device.phys_port_cnt;
    struct ibv_gid_entry *table = calloc(room, sizeof(*table));
    struct hv_address before = hv_rail_seen(rail).address;

    if (!table)
        return hw_no_memory("a GID table");

    ssize_t count = hv_api._ibv_query_gid_table(rail->context, table, room, 0, sizeof(*table));

    for (ssize_t i = 0; i < count; i++)
        consider(rail, &table[i], &before, &port->address);
    free(table);
    if (count >= 0)
        return HAUL_OK;
    errno = (int)-count;
    return hw_fail(HAUL_EIO, "%s: cannot read the GID table: %m", rail->name);
}

int hv_rail_query(struct hv_rail *rail, struct hv_port *port)
{
    *port = (struct hv_port){0};
    errno = hv_api.ibv_query_port(rail->context, rail->port,
                                  (struct _compat_ibv_port_attr *)&port->attr);
    if (errno)
        return hw_fail(HAUL_EIO, "%s: cannot query the port: %m", rail->name);
    port->address.ethernet = port->attr.link_layer == IBV_LINK_LAYER_ETHERNET;

    int status = read_gids(rail, port);

    if (status)
        return status;
    pthread_mutex_lock(&rail->lock);
    rail->seen = *port;
    pthread_mutex_unlock(&rail->lock);
    return HAUL_OK;
}

/* Two limited members of a partition cannot reach each other, so such a key is the last resort. */
int hv_rail_pkey(const struct hv_rail *rail, const struct hv_port *port, uint16_t *index,
                 uint16_t *pkey)
{
    const struct hv_setting *wanted = &rail->engine->pkey;

    *index = 0;
    *pkey = port->address.ethernet ? UINT16_MAX : 0;
    for (uint16_t i = 0; i < port->attr.pkey_tbl_len && !(*pkey & FULL_MEMBER); i++) {
        __be16 entry = 0;

        if (hv_api.ibv_query_pkey(rail->context, rail->port, i, &entry))
            continue;

        int partition = ntohs(entry) & ~FULL_MEMBER;

        if (partition && (wanted->value < 0 || partition == (wanted->value & ~FULL_MEMBER)) &&
            (!*pkey || ntohs(entry) & FULL_MEMBER)) {
            *index = i;
            *pkey = ntohs(entry);
        }
    }
    if (*pkey)
        return HAUL_OK;
    if (wanted->value < 0)
        return hw_fail(HAUL_ENOPATH, "%s is in no partition", rail->name);
    return hw_fail(HAUL_ENOPATH, "%s lacks the partition key %#x (%s)", rail->name, wanted->value,
                   wanted->source);
}

double hv_port_gbit(const struct ibv_port_attr *attr)
{
    /* The speed and the width are each one bit, whose position indexes these tables. */
    static const double speeds[] = {2.5, 5, 10, 10, 14, 25, 50, 100};
    static const double widths[] = {1, 4, 8, 12, 2};
    unsigned speed = __builtin_ffs(attr->active_speed) - 1;
    unsigned width = __builtin_ffs(attr->active_width) - 1;

    /* Faster lanes have no code in this field. */
    return (speed < HW_COUNT(speeds) ? speeds[speed] : 100) *
           (width < HW_COUNT(widths) ? widths[width] : 4);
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

unsigned hv_address_prefix(const struct hv_address *a, const struct hv_address *b, int family)
{
    for (unsigned i = 0; i < sizeof(union ibv_gid); i++) {
        unsigned differ = a->gids[family].raw[i] ^ b->gids[family].raw[i];

        if (differ)
            return 8 * i + __builtin_clz(differ << 24);
    }
    return 128;
}
