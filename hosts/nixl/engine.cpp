/* The backend's life, and what it tells NIXL about itself. */
#include "hosts/nixl/engine.h"

#include <vector>

namespace haulway
{

Engine::Engine(const nixlBackendInitParams *params) : nixlBackendEngine(params)
{
    initErr = guarded("create", [this] { return open(); }) != NIXL_SUCCESS;
}

Engine::~Engine()
{
    if (event)
        api->event_free(event);
    if (agent)
        insist(api->agent_destroy, agent, "destroy");
}

nixl_status_t Engine::open()
{
    std::vector<haul_option> options;
    haul_agent_params params = {.size = sizeof(params), .name = localAgent.c_str()};
    std::string blob;

    /* Hosts hand back the plugin's list of parameters, whose empty values mean "not set". */
    for (const auto &[key, value] : getCustomParams())
        if (!value.empty())
            options.push_back({key.c_str(), value.c_str()});
    params.options = options.data();
    params.option_count = options.size();

    nixl_status_t status = translate(api->agent_create(&params, &agent), "create");
    if (status == NIXL_SUCCESS)
        status = getConnInfo(blob);
    return status == NIXL_SUCCESS ? loadRemoteConnInfo(localAgent, blob) : status;
}

/* With region 0, the connection alone. */
nixl_status_t Engine::export_blob(haul_region_t region, std::string &blob) const
{
    const haul_blob_params params = {.size = sizeof(params),
                                     .flags = HAUL_BLOB_SELECT,
                                     .regions = &region,
                                     .region_count = region ? 1U : 0U};
    size_t length = 0;
    int status = api->blob_export(agent, &params, nullptr, &length);

    if (status == HAUL_OK) {
        blob.resize(length);
        status = api->blob_export(agent, &params, blob.data(), &length);
    }
    return translate(status, "export metadata");
}

nixl_mem_list_t Engine::memory_types() noexcept
{
    try {
        return {DRAM_SEG, VRAM_SEG};
    } catch (const std::bad_alloc &) {
        return {};
    }
}

nixl_mem_list_t Engine::getSupportedMems() const
{
    return memory_types();
}

bool Engine::supportsRemote() const
{
    return true;
}

bool Engine::supportsLocal() const
{
    return true;
}

bool Engine::supportsNotif() const
{
    return true;
}

} // namespace haulway
