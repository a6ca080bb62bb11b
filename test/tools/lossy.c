/*
 * Stands in for the library, and drops the end of each transfer and 64-byte notification. With
 * HAUL_TEST_LOSSY it breaks revocation instead:
 *   lease    lease_revoke() does nothing
 *   region   a byte of the newest region changes after region_deregister()
 */
#include <dlfcn.h>
#include <haulway.h>
#include <stdlib.h>
#include <string.h>

static const struct haul_api *real;
static char *newest, *doomed;

static int prepare_less(haul_peer_t peer, const struct haul_xfer_params *params, haul_xfer_t *xfer)
{
    struct haul_xfer_params less = *params;
    struct haul_block *blocks = NULL;

    if (params->block_count) {
        blocks = malloc(params->block_count * sizeof(*blocks));
        if (!blocks)
            abort();
        less.blocks = memcpy(blocks, params->blocks, params->block_count * sizeof(*blocks));
        blocks[params->block_count - 1].length--;
    } else if (params->layer_count) {
        less.block_length /= 2;
    }

    int status = real->xfer_prepare(peer, &less, xfer);

    free(blocks);
    return status;
}

static int notify_less(haul_peer_t peer, const void *message, size_t length)
{
    return real->notify(peer, message, length - (length == 64));
}

static int keep_lease(haul_agent_t agent, uint64_t id, int64_t timeout_us)
{
    return HAUL_OK;
}

static int remember(haul_agent_t agent, const struct haul_region_params *params,
                    haul_region_t *region)
{
    newest = params->address;
    doomed = NULL;
    return real->region_register(agent, params, region);
}

static int doom(haul_region_t region)
{
    doomed = newest;
    return real->region_deregister(region);
}

/* The owner's next notification is a moment by which it has reused the memory. */
static int write_late(haul_peer_t peer, const void *message, size_t length)
{
    if (doomed)
        ++*doomed;
    doomed = NULL;
    return real->notify(peer, message, length);
}

__attribute__((visibility("default"))) const struct haul_api *haul_get_api(uint32_t version)
{
    static struct haul_api lossy;
    const char *fault = getenv("HAUL_TEST_LOSSY");
    const char *path = getenv("HAUL_TEST_REAL_LIBRARY");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;

    if (!library)
        abort();
    real = ((haul_get_api_fn)dlsym(library, "haul_get_api"))(version);
    lossy = *real;
    if (!fault) {
        lossy.xfer_prepare = prepare_less;
        lossy.notify = notify_less;
    } else if (!strcmp(fault, "lease")) {
        lossy.lease_revoke = keep_lease;
    } else {
        lossy.region_register = remember;
        lossy.region_deregister = doom;
        lossy.notify = write_late;
    }
    return &lossy;
}
