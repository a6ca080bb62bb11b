/* Stands in for the library, and drops the end of each transfer and 64-byte notification. */
#include <dlfcn.h>
#include <haulway.h>
#include <stdlib.h>
#include <string.h>

static const struct haul_api *real;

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

__attribute__((visibility("default"))) const struct haul_api *haul_get_api(uint32_t version)
{
    static struct haul_api lossy;
    const char *path = getenv("HAUL_TEST_REAL_LIBRARY");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;

    if (!library)
        abort();
    real = ((haul_get_api_fn)dlsym(library, "haul_get_api"))(version);
    lossy = *real;
    lossy.xfer_prepare = prepare_less;
    lossy.notify = notify_less;
    return &lossy;
}
