/* The addresses that an agent's blobs give out. They follow the host's interfaces. */
#ifndef NT_ADVERT_H
#define NT_ADVERT_H

#include <pthread.h>

#include "notify/address.h"

struct nt_advert {
    pthread_mutex_t lock;
    struct nt_addresses addresses;
    struct nt_address bound;
    const char *devices; /* the option: the interfaces that it takes come first */
    int netlink_fd;      /* the kernel reports changes here; -1 if the addresses are fixed */
    bool outdated;
};

void nt_advert_init(struct nt_advert *advert);
/* `list` is the option `advertise`. If empty, they are all that the socket at `bound` covers. */
int nt_advert_start(struct nt_advert *advert, const char *list, const struct nt_address *bound);
void nt_advert_stop(struct nt_advert *advert);
/* As they are now, the best first. Any thread may call it. */
void nt_advert_get(struct nt_advert *advert, struct nt_addresses *out);

#endif
