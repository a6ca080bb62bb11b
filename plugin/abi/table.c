/* haul_get_api(), the one exported symbol, and the table of functions that it returns. */
#include "config.h"
#include "plugin/abi/calls.h"

static int log_callback(haul_log_fn fn, void *arg)
{
    hw_log_set_callback(fn, arg);
    return HAUL_OK;
}

#define ENTRY(name) .name = hw_call_##name,

static const struct haul_api api = {.size = sizeof(struct haul_api),
                                    .version = 1,
                                    .release = PACKAGE_VERSION,
                                    .last_error = hw_error,
                                    .status_name = hw_status_name,
                                    .log_callback = log_callback,
                                    HW_CALLS(ENTRY)};

__attribute__((visibility("default"))) const struct haul_api *haul_get_api(uint32_t version)
{
    return version == api.version ? &api : NULL;
}
