/* The addresses that an agent advertises in its blobs. They follow the host's interfaces. */
#ifndef NT_ADVERT_H
#define NT_ADVERT_H

#include <pthread.h>

#include "notify/address.h"

struct nt_advert {
    pthread_mutex_t lock;
    struct nt_addresses addresses;
    struct nt_address bound;
    const char *devices; /* the option `devices`, whose interfaces are listed first */
    int netlink_fd;      /* the kernel reports changes here; -1 if the addresses are fixed */
    bool outdated;
};

/* Initialises an empty list and its lock. Call it once, before any other function here. */
void nt_advert_init(struct nt_advert *advert);
/*
 * Chooses the addresses, before other threads can use the list. `list` is the option `advertise`.
 * If that is empty, the addresses are all those at which a socket bound to `bound` can be reached.
 * Returns HAUL_OK, HAUL_EINVAL for a bad option, or HAUL_ERESOURCE.
 */
int nt_advert_start(struct nt_advert *advert, const char *list, const struct nt_address *bound);
/* Stops following the host's interfaces. The last list stays readable. Takes `advert->lock`. */
void nt_advert_stop(struct nt_advert *advert);
/* Stores the current addresses, the best first. Any thread may call it; it takes `advert->lock`. */
void nt_advert_get(struct nt_advert *advert, struct nt_addresses *out);

#endif
