/*
 * Lists of NICs, as in the option `devices`, UCX_NET_DEVICES and NCCL_IB_HCA.
 *
 *   "", "all"    every device
 *   "mlx5_1"     the device of that name; if there is none, those whose names begin so, though
 *                never mlx5_10. "eth*" is a pattern
 *   "mlx5_1:2"   one port of an RDMA device
 *   "=eth0"      whole names only, from here to the end of the list
 *   "^docker"    leaves these out, from here to the end of the list; "^=" does both
 *
 * Commas, semicolons and spaces part the terms. No text is an error: a term may match nothing.
 */
#ifndef HW_DEVICES_H
#define HW_DEVICES_H

#include <stdbool.h>
#include <stddef.h>

struct hw_device {
    const char *name;
    unsigned port; /* an RDMA device has one entry for each port, from 1; an interface has 0 */
};

struct hw_device_term {
    char text[128]; /* without the prefixes ^ and = */
    bool exact;
    bool excludes;
};

/*
 * Reads the list's next term into `term`. Pass the same `term` each time, zeroed at first: a prefix
 * ^ or = also applies to the later terms. Returns false at the end.
 */
bool hw_devices_next(const char **list, struct hw_device_term *term);

/* Returns whether the term stands for have[index], one of the `count` devices that exist. */
bool hw_devices_match(const struct hw_device_term *term, const struct hw_device *have, size_t count,
                      size_t index);

/* Returns whether the list asks for certain devices, rather than for all, or for all but some. */
bool hw_devices_named(const char *list);

/*
 * Stores the indices of the devices that the list takes in `chosen`, which has room for `count`,
 * and returns how many. They come in the order of the terms, and within a term in that of `have`.
 */
size_t hw_devices_select(const char *list, const struct hw_device *have, size_t count,
                         size_t *chosen);

/*
 * Writes the terms that ask for a device and match none to `out`, quoted. Returns how many there
 * are.
 */
size_t hw_devices_unmatched(const char *list, const struct hw_device *have, size_t count, char *out,
                            size_t size);

#endif
