/* This host's network interfaces and RDMA ports, as they are at one moment. */
#ifndef HW_NICS_H
#define HW_NICS_H

#include <ifaddrs.h>
#include <stdbool.h>

#include "plugin/base/devices.h"

struct hw_nic {
    char name[64];
    unsigned port; /* of an RDMA device, from 1; 0 for an interface */
    bool running;  /* an interface is up and has a carrier; an RDMA port is active */
    bool loopback;
    /* An interface's first IPv4 address, or else its first IPv6 one that others can use, or NULL */
    const struct sockaddr *address;
    long speed;      /* in Mbit/s, of hardware; else 0 */
    bool is_default; /* a default route leaves by it */
    size_t place;    /* in the kernel's order */
};

struct hw_nics {
    /* The interfaces, with the one that peers most likely reach first; then the RDMA ports. */
    struct hw_nic *items;
    struct hw_device *devices; /* the items again, in the form that devices.h takes */
    size_t count;
    size_t *chosen; /* indices, set by hw_nics_select() */
    size_t chosen_count;
    struct ifaddrs *addresses;
};

/* Lists this host's NICs. Returns HAUL_OK or an error. After success, call hw_nics_free(). */
int hw_nics_read(struct hw_nics *nics);

/* Frees what hw_nics_read() has allocated. */
void hw_nics_free(struct hw_nics *nics);

/* Fills in `chosen` with the NICs that a list such as the option `devices` takes. */
void hw_nics_select(struct hw_nics *nics, const char *list);

/*
 * Returns the position of items[index] among the chosen NICs, or `count` or more if it is not
 * chosen.
 */
size_t hw_nics_rank(const struct hw_nics *nics, size_t index);

/*
 * Returns whether that entry of `addresses` is an IP address of this interface, and not link-local.
 */
bool hw_nic_has(const struct hw_nic *nic, const struct ifaddrs *entry);

/* Returns the interface that has this local address, or NULL. */
const struct hw_nic *hw_nics_owner(const struct hw_nics *nics, const struct sockaddr *address);

/* Logs one warning if the option `devices`, with this text, asks for any that this host lacks. */
void hw_nics_check_option(const char *list);

#endif
