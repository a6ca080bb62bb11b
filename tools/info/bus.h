/* GPUs and RDMA NICs on the PCI bus that lack a driver. */
#ifndef INFO_BUS_H
#define INFO_BUS_H

#include "tools/info/facts.h"

/*
 * Notes the PCI address of one such device of each kind, as `driverless_gpu` and `driverless_nic`.
 * Notes `given_gpu` and `given_nic` if this process can see their drivers' files in /dev.
 */
void bus_describe(struct facts *machine);

#endif
