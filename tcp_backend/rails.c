/* Reads this host's interfaces, and finds the rails among them. */
#include "tcp_backend/rails.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>

#include "plugin/base/devices.h"

/* The interfaces that a list of devices takes, loopback aside. */
struct nics {
    struct ifaddrs *addresses;
    struct hw_device *have;
    size_t *chosen;
    size_t count; /* of `chosen` */
};

static bool is_usable(const struct ifaddrs *at)
{
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)at->ifa_addr;

    if (!at->ifa_addr || !at->ifa_netmask || !(at->ifa_flags & IFF_UP) ||
        at->ifa_flags & IFF_LOOPBACK)
        return false;
    return at->ifa_addr->sa_family == AF_INET ||
           (at->ifa_addr->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr));
}

/*
 * Lists the interfaces that `devices` takes. On a failure the list is empty, and data follows the
 * link.
 */
static struct nics nics_read(const char *devices)
{
    struct nics nics = {0};
    size_t room = 1;
    size_t count = 0;

    if (getifaddrs(&nics.addresses))
        return (struct nics){0};
    for (const struct ifaddrs *at = nics.addresses; at; at = at->ifa_next)
        room++;
    nics.have = calloc(room, sizeof(*nics.have));
    nics.chosen = calloc(room, sizeof(*nics.chosen));
    if (!nics.have || !nics.chosen)
        return nics;
    for (const struct ifaddrs *at = nics.addresses; at; at = at->ifa_next) {
        size_t i = 0;

        while (i < count && strcmp(nics.have[i].name, at->ifa_name) != 0)
            i++;
        if (i == count && is_usable(at))
            nics.have[count++].name = at->ifa_name;
    }
    nics.count = hw_devices_select(devices, nics.have, count, nics.chosen);
    return nics;
}

static void nics_free(struct nics *nics)
{
    if (nics->addresses)
        freeifaddrs(nics->addresses);
    free(nics->have);
    free(nics->chosen);
}

static bool is_on(const struct nics *nics, size_t nic, const struct ifaddrs *at)
{
    const char *name = nics->have[nics->chosen[nic]].name;

    return name && is_usable(at) && !strcmp(at->ifa_name, name);
}

static bool has_address(const struct nics *nics, const struct nt_address *address)
{
    for (size_t nic = 0; nic < nics->count; nic++) {
        for (const struct ifaddrs *at = nics->addresses; at; at = at->ifa_next) {
            if (!is_on(nics, nic, at))
                continue;

            struct nt_address own = nt_address_of_socket(at->ifa_addr);

            if (IN6_ARE_ADDR_EQUAL(&own.ip, &address->ip))
                return true;
        }
    }
    return false;
}

void hw_tcp_rails_offer(const char *devices, const struct nt_addresses *listening,
                        struct tcp_hello *hello)
{
    hello->named = false;
    hello->addresses = *listening;
    if (!*devices)
        return;

    struct nics nics = nics_read(devices);

    /* A list of RDMA devices alone says nothing about TCP. */
    if (nics.count) {
        hello->named = hw_devices_named(devices);
        hello->addresses.count = 0;
        for (unsigned i = 0; i < listening->count; i++)
            if (has_address(&nics, &listening->items[i]))
                hello->addresses.items[hello->addresses.count++] = listening->items[i];
    }
    nics_free(&nics);
}

/* How well an address of ours suits one of the target's: 0 not at all, 1 if routed, 2 directly. */
static int closeness(const struct ifaddrs *at, const struct nt_address *to)
{
    struct nt_address from = nt_address_of_socket(at->ifa_addr);
    struct nt_address mask = nt_address_of_socket(at->ifa_netmask);

    if (nt_address_is_v4(&from) != nt_address_is_v4(to) || nt_address_is_loopback(to) ||
        IN6_ARE_ADDR_EQUAL(&from.ip, &to->ip))
        return 0;
    for (size_t i = 0; i < sizeof(from.ip); i++)
        if ((from.ip.s6_addr[i] ^ to->ip.s6_addr[i]) & mask.ip.s6_addr[i])
            return 1;
    return 2;
}

/*
 * Takes the closest of the target's addresses, and among equals the one with the fewest rails so
 * far. A NIC that nobody named must share a subnet with it.
 */
static bool pair(const struct nics *nics, size_t nic, bool named, const struct nt_addresses *theirs,
                 int *uses, struct tcp_rail *rail)
{
    int *taken = NULL;
    int best = 0;

    for (const struct ifaddrs *at = nics->addresses; at; at = at->ifa_next) {
        for (unsigned i = 0; i < theirs->count && is_on(nics, nic, at); i++) {
            int close = closeness(at, &theirs->items[i]);
            int score = close * 2 * TCP_MAX_RAILS - uses[i];

            if (close < (named ? 1 : 2) || score <= best)
                continue;
            best = score;
            taken = &uses[i];
            *rail = (struct tcp_rail){.from = nt_address_of_socket(at->ifa_addr),
                                      .to = theirs->items[i]};
            snprintf(rail->device, sizeof(rail->device), "%s", at->ifa_name);
        }
    }
    if (taken)
        ++*taken;
    return taken;
}

unsigned hw_tcp_rails_pair(const char *devices, const struct tcp_hello *offer,
                           struct tcp_rail rails[TCP_MAX_RAILS])
{
    bool named = hw_devices_named(devices);
    int uses[NT_MAX_ADDRESSES] = {0};
    unsigned count = 0;

    if (!named && !offer->named)
        return 0;

    struct nics nics = nics_read(devices);

    for (size_t nic = 0; nic < nics.count && count < TCP_MAX_RAILS; nic++)
        count += pair(&nics, nic, named, &offer->addresses, uses, &rails[count]);
    nics_free(&nics);
    return count;
}
