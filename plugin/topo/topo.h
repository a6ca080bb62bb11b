/*
 * The machine's layout, from sysfs. `root` is where sysfs is mounted: "/sys", except in tests. No
 * function here keeps state or needs a lock.
 */
#ifndef HW_TOPO_H
#define HW_TOPO_H

#include <sched.h>

#include "plugin/engine/engine.h"

/* Where a device or a piece of memory sits. */
struct hw_place {
    int node;       /* NUMA node, or -1 */
    char path[256]; /* from the PCI root, as "pci0000:00/0000:00:01.0/0000:01:00.0"; or "" */
};

/* What lies between two places, nearest first. */
enum hw_distance {
    HW_DISTANCE_SWITCH,   /* one PCIe switch */
    HW_DISTANCE_SWITCHES, /* several, but no root complex */
    HW_DISTANCE_ROOT,     /* one root complex */
    HW_DISTANCE_NODE,     /* the fabric of one NUMA node; also where nothing is known */
    HW_DISTANCE_SYSTEM,   /* the link between NUMA nodes */
};

/*
 * Stores the place of the PCI device at `address`, such as "0000:1b:00.0" in upper or lower case.
 * Fields that sysfs does not give are left as unknown.
 */
void hw_topo_find_pci(const char *root, const char *address, struct hw_place *place);

/*
 * Stores the place of the RDMA device `name`. Fields that sysfs does not give are left as unknown.
 */
void hw_topo_find_nic(const char *root, const char *name, struct hw_place *place);

/* Returns how many ports the RDMA device `name` has, or 1 if sysfs does not say. */
unsigned hw_topo_port_count(const char *root, const char *name);

/* Returns the traffic class that the administrator has set for a whole RoCE port, or -1. */
int hw_topo_port_class(const char *root, const char *name, unsigned port);

/* Returns what traffic between two places has to cross. */
enum hw_distance hw_topo_distance(const struct hw_place *a, const struct hw_place *b);

/* Returns a static text that describes a distance to the user. */
const char *hw_topo_distance_text(enum hw_distance distance);

/* Returns true if both places are known, and traffic between them must leave a root complex. */
bool hw_topo_is_far(const struct hw_place *a, const struct hw_place *b);

/*
 * Returns a mask with bit i set if `places[i]` is among the nearest to `from`. `count` is at most
 * 64.
 */
uint64_t hw_topo_nearest(const struct hw_place *from, const struct hw_place *const *places,
                         unsigned count);

/* Stores the CPUs of a NUMA node. Returns false if sysfs lists none. */
bool hw_topo_node_cpus(const char *root, int node, cpu_set_t *cpus);

/* Reports each NUMA node with its CPUs and memory. */
void hw_topo_describe(const struct hw_facts *facts);

#endif
