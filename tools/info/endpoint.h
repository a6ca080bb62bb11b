/* A process with one agent and its memory. It is the initiator or the target of checks. */
#ifndef INFO_ENDPOINT_H
#define INFO_ENDPOINT_H

#include "tools/common/pool.h"
#include "tools/info/worker.h"

struct endpoint {
    /* What it is. */
    char name[96]; /* unique on its machine, such as "gpu 0" or "verbs on mlx5_0" */
    enum memory memory;
    int gpu;
    const char *engine; /* or NULL, for those that the options allow */
    char rail[64];      /* its only device, or "" */
    bool is_public;     /* the other machine connects to it, so it keeps `bind` and `advertise` */

    struct worker worker; /* which does not run for one of the other machine */
    /*
     * Notes: its `blob` in hex or its `address`; `reason` once it cannot be used; `no_port` if it
     * is public and only this machine can reach it.
     */
    struct facts state;
    bool is_busy;   /* in a check */
    bool is_blamed; /* a check has failed because it cannot be used */
    struct endpoint *next;
};

/* Starts its process. */
void endpoint_start(struct endpoint *endpoint);
/* Waits until it is ready, or else gives it up. */
void endpoint_await(struct endpoint *endpoint, double deadline);
/* Kills its process, if that is ours, and notes the reason unless it has one. */
void endpoint_give_up(struct endpoint *endpoint, const char *reason);

#endif
