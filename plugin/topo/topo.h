/* The machine's layout, from sysfs. */
#ifndef HW_TOPO_H
#define HW_TOPO_H

#include "plugin/engine/engine.h"

/* Reports each NUMA node with its CPUs and memory. */
void hw_topo_describe(const struct hw_facts *facts);

#endif
