/* What belongs to the calling thread's network namespace. */
#ifndef HW_NETNS_H
#define HW_NETNS_H

#include <stdbool.h>
#include <stdint.h>

/*
 * Returns true if the interface with that index has `address` in our namespace. The address is
 * IPv6, IPv4-mapped, or a link-local one that was derived from the interface's MAC address. Index 0
 * stands for any interface. It also returns true if the interfaces cannot be listed. Thread-safe.
 */
bool hw_netns_has(unsigned interface, const uint8_t address[16]);

#endif
