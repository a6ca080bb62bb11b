/* Finds the rates of a machine's PCIe links and NVLinks, which the library does not report. */
#ifndef INFO_RATES_H
#define INFO_RATES_H

#include "tools/info/facts.h"

/*
 * Adds to `rates` what sysfs and NVML know of the machine's NICs and GPUs: `pcie_generation`,
 * `pcie_width` and `pcie_max_width`. A GPU also gets "nvlink switch", and "nvlink ADDRESS" for each
 * GPU that it is wired to, in GB/s each way.
 */
void rates_describe(const struct facts *machine, struct facts *rates);
/* Returns where sysfs is. libibverbs and the library follow the same variable. */
const char *sysfs_root(void);
/* Reads a file's first line without its newline, or else "". */
void read_line(const char *folder, const char *name, char *line, int size);

#endif
