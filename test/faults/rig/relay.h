/* A TCP relay in front of an agent's notify port, which breaks the connections that it carries. */
#ifndef RIG_RELAY_H
#define RIG_RELAY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct relay {
    const char *options; /* for the agent behind it */
    /* Each new connection breaks after a random number of bytes below this. 0: never. */
    _Atomic uint64_t lifetime;
    /* A break leaves the agent's end open and silent, as a rebooted middlebox would. */
    atomic_bool half_open;
    /* While set, it has no connections and refuses new ones. */
    atomic_bool down;
    atomic_uint breaks;
};

/* It runs until the case ends. */
struct relay *relay_start(void);

#endif
