/* What the process's own mappings allow, found without a fault. */
#ifndef HW_MAPPING_H
#define HW_MAPPING_H

#include <stdbool.h>
#include <stdint.h>

/*
 * Checks that the process can read a range of its own memory. Returns HAUL_ERANGE if a page is not
 * mapped, or cannot be read. `*writable` says whether the caller wants to write, and is cleared if
 * a page does not allow that.
 */
int hw_mapping_check(uint64_t address, uint64_t length, bool *writable);

#endif
