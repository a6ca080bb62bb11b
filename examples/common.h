/* What the examples share: loading the library, and stopping at the first error. */
#ifndef EXAMPLE_COMMON_H
#define EXAMPLE_COMMON_H

#include <dlfcn.h>
#include <err.h>
#include <haulway.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_SECONDS 60
#define TIMEOUT_US (TIMEOUT_SECONDS * INT64_C(1000000))

static const struct haul_api *haul;

/* For a call that must succeed. A wait that times out counts as a failure. */
#define OK(call) require_ok(call, #call)

/* Exits with the reason unless `status` is HAUL_OK. */
static inline void require_ok(int status, const char *call)
{
    if (status != HAUL_OK)
        errx(1, "%s: %s", call, status == HAUL_PENDING ? "timed out" : haul->last_error());
}

/* Loads the library and sets `haul`, or exits. */
static inline void load_haulway(void)
{
    void *library = dlopen(HAUL_LIBRARY, RTLD_NOW);
    void *get_api = library ? dlsym(library, "haul_get_api") : NULL;

    if (!get_api)
        errx(1, "%s", dlerror());
    haul = ((haul_get_api_fn)get_api)(HAUL_ABI_VERSION);
    if (!haul)
        errx(1, "%s is too old", HAUL_LIBRARY);
}

/* To run an example across machines, set HAULWAY_BIND to each one's address. */
static inline void stay_on_loopback(void)
{
    if (getenv("HAULWAY_BIND"))
        return;
    setenv("HAULWAY_BIND", "127.0.0.1", 1);
    if (!getenv("HAULWAY_DEVICES"))
        setenv("UCX_NET_DEVICES", "lo", 0);
}

/* Zeroed, registered memory. Peers can look it up by `name`, unless that is NULL. */
static inline void *new_region(haul_agent_t agent, const char *name, size_t length)
{
    struct haul_region_params params = {
        .size = sizeof(params), .address = calloc(1, length), .length = length, .name = name};
    haul_region_t region;

    if (!params.address)
        err(1, "cannot allocate %zu bytes", length);
    OK(haul->region_register(agent, &params, &region));
    return params.address;
}

/* Waits for the peer's region of that name, and returns its address. */
static inline uint64_t peer_address(haul_peer_t peer, const char *name)
{
    struct haul_region_info info = {.size = sizeof(info)};

    OK(haul->peer_lookup(peer, name, TIMEOUT_US, &info));
    return info.address;
}

#endif
