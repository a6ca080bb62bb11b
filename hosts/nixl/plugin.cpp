/*
 * The entry points that NIXL looks up. The table is filled by hand, because NIXL's template for it
 * logs through Abseil, and would tie this object to one build of NIXL.
 */
#include <cstring>

#include <backend/backend_plugin.h>

#include "hosts/nixl/engine.h"

namespace haulway
{

static nixlBackendEngine *create_engine(const nixlBackendInitParams *params)
{
    nixlBackendEngine *engine = nullptr;

    guarded("create", [&] {
        engine = new Engine(params);
        return NIXL_SUCCESS;
    });
    return engine;
}

static void add_option(const char *section, const char *item, const char *key, const char *value,
                       void *options)
{
    if (std::strcmp(section, "option") != 0)
        return;
    guarded("list the options", [&] {
        static_cast<nixl_b_params_t *>(options)->try_emplace(item);
        return NIXL_SUCCESS;
    });
}

/* The values are empty: a default that a host passed back would override the environment. */
static nixl_b_params_t list_options()
{
    nixl_b_params_t options;

    translate(api->describe(0, add_option, &options), "list the options");
    return options;
}

static nixlBackendPlugin plugin = {
    .api_version = NIXL_PLUGIN_API_VERSION,
    .create_engine = create_engine,
    .destroy_engine = [](nixlBackendEngine *engine) { delete engine; },
    .get_plugin_name = [] { return "HAULWAY"; },
    .get_plugin_version = [] { return api->release; },
    .get_backend_options = list_options,
    .get_backend_mems = Engine::memory_types,
};

} // namespace haulway

nixlBackendPlugin *nixl_plugin_init()
{
    if (haulway::api)
        return &haulway::plugin;
    haulway::fail(NIXL_ERR_BACKEND, "load", HAUL_LIBRARY " is older than this backend");
    return nullptr;
}

void nixl_plugin_fini()
{
}
