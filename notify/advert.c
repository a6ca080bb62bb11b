/* Lists the addresses at which peers may find an agent, and again when the network has changed. */
#include "notify/advert.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/nics.h"
#include "plugin/base/sys.h"
#include "plugin/base/text.h"

struct candidate {
    struct nt_address address;
    bool loopback;
    unsigned round; /* how many addresses of its interface come before it */
    size_t rank;    /* of its interface */
};

void nt_advert_init(struct nt_advert *advert)
{
    *advert = (struct nt_advert){.devices = "", .netlink_fd = -1};
    pthread_mutex_init(&advert->lock, NULL);
}

static int take_list(struct nt_addresses *out, const char *list, uint16_t port)
{
    char item[NI_MAXHOST];

    while (hw_list_next(&list, item, sizeof(item))) {
        if (out->count >= NT_MAX_ADDRESSES)
            return hw_fail(HAUL_EINVAL,
                           "option advertise: \"%s\" is past the limit of %d addresses", item,
                           NT_MAX_ADDRESSES);

        int status = nt_resolve_option("advertise", item, port, out);

        if (status)
            return status;
        if (nt_address_is_wildcard(&out->items[out->count - 1]))
            return hw_fail(HAUL_EINVAL, "option advertise: no peer can connect to \"%s\"", item);
    }
    return HAUL_OK;
}

/* Each interface's first address ranks before any second one, so that no interface is left out. */
static int best_first(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;

    if (a->loopback != b->loopback)
        return a->loopback - b->loopback;
    if (a->round != b->round)
        return a->round < b->round ? -1 : 1;
    return a->rank < b->rank ? -1 : 1;
}

/* Stores the usable addresses of one interface, and counts them. */
static unsigned gather(const struct nt_advert *advert, const struct hw_nics *nics, size_t index,
                       struct candidate *out)
{
    const struct hw_nic *nic = &nics->items[index];
    unsigned count = 0;

    for (const struct ifaddrs *entry = nics->addresses; entry; entry = entry->ifa_next) {
        if (!hw_nic_has(nic, entry) || !(entry->ifa_flags & IFF_UP))
            continue;

        struct nt_address address = nt_address_of_socket(entry->ifa_addr);

        if (nt_address_is_v4(&advert->bound) && !nt_address_is_v4(&address))
            continue;
        address.port = advert->bound.port;
        out[count] = (struct candidate){address, nt_address_is_loopback(&address), count,
                                        hw_nics_rank(nics, index)};
        count++;
    }
    return count;
}

static int choose(struct nt_advert *advert, const struct hw_nics *nics)
{
    size_t most = 1;
    size_t count = 0;

    for (const struct ifaddrs *entry = nics->addresses; entry; entry = entry->ifa_next)
        most++;

    struct candidate *all = calloc(most, sizeof(*all));

    if (!all)
        return hw_no_memory("the list of addresses");
    for (size_t i = 0; i < nics->count; i++)
        if (nics->items[i].address)
            count += gather(advert, nics, i, all + count);
    qsort(all, count, sizeof(*all), best_first);
    advert->addresses.count = 0;
    for (size_t i = 0; i < count; i++)
        nt_addresses_add(&advert->addresses, all[i].address);
    free(all);
    return HAUL_OK;
}

/*
 * getifaddrs() needs netlink, which sandboxes such as systemd's RestrictAddressFamilies forbid. The
 * older call lists only IPv4 addresses, and says nothing to rank them by.
 */
static int read_without_netlink(struct nt_advert *advert)
{
    struct ifreq items[NT_MAX_ADDRESSES];
    struct ifconf list = {.ifc_len = sizeof(items), .ifc_req = items};
    int fd = nt_socket(AF_INET);
    bool failed = fd < 0 || ioctl(fd, SIOCGIFCONF, &list);

    hw_fd_close(&fd);
    if (failed)
        return hw_fail(HAUL_ERESOURCE, "cannot list the network interfaces (with the option "
                                       "advertise, no list is needed): %m");
    advert->addresses.count = 0;
    for (int loopback = 0; loopback <= 1; loopback++) {
        for (size_t i = 0; i < (size_t)list.ifc_len / sizeof(*items); i++) {
            struct nt_address address = {nt_address_of_socket(&items[i].ifr_addr).ip,
                                         advert->bound.port};

            if (nt_address_is_loopback(&address) == loopback)
                nt_addresses_add(&advert->addresses, address);
        }
    }
    return HAUL_OK;
}

static int read_interfaces(struct nt_advert *advert)
{
    struct hw_nics nics;
    int status = hw_nics_read(&nics);

    if (status)
        return hw_is_forbidden(errno) ? read_without_netlink(advert) : status;
    hw_nics_select(&nics, advert->devices);
    status = choose(advert, &nics);
    hw_nics_free(&nics);
    return status;
}

/*
 * A program may export a blob for each of thousands of regions. So the list is cached, and read
 * again only when netlink reports a change.
 */
static int subscribe(struct nt_advert *advert)
{
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups =
                                     RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};

    advert->netlink_fd =
        hw_fd_own(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
    if (advert->netlink_fd < 0 && hw_is_forbidden(errno))
        return HAUL_OK;
    if (advert->netlink_fd < 0)
        return hw_fail(HAUL_ERESOURCE, "cannot watch the network interfaces: %m");
    /* Some sandboxes, gVisor among them, refuse this. Their interfaces do not change. */
    if (bind(advert->netlink_fd, (struct sockaddr *)&groups, sizeof(groups)))
        hw_fd_close(&advert->netlink_fd);
    return HAUL_OK;
}

int nt_advert_start(struct nt_advert *advert, const char *list, const struct nt_address *bound)
{
    int status = take_list(&advert->addresses, list, bound->port);

    advert->bound = *bound;
    if (status || advert->addresses.count)
        return status;
    if (!nt_address_is_wildcard(bound)) {
        nt_addresses_add(&advert->addresses, *bound);
        return HAUL_OK;
    }
    status = subscribe(advert);
    return status ? status : read_interfaces(advert);
}

void nt_advert_stop(struct nt_advert *advert)
{
    pthread_mutex_lock(&advert->lock);
    hw_fd_close(&advert->netlink_fd);
    pthread_mutex_unlock(&advert->lock);
}

void nt_advert_get(struct nt_advert *advert, struct nt_addresses *out)
{
    char byte;

    pthread_mutex_lock(&advert->lock);
    while (advert->netlink_fd >= 0 &&
           (recv(advert->netlink_fd, &byte, 1, 0) > 0 || errno == ENOBUFS))
        advert->outdated = true;
    if (advert->outdated)
        advert->outdated = read_interfaces(advert) != HAUL_OK;
    *out = advert->addresses;
    pthread_mutex_unlock(&advert->lock);
}
