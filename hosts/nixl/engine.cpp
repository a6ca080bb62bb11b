/* The backend's life, and what it tells NIXL about itself. */
#include "hosts/nixl/engine.h"

#include <cstdlib>
#include <vector>

namespace haulway
{

/* A server can stall for many seconds, to compile or to capture graphs, and is not lost then. */
static constexpr haul_option hosted_timeout = {"timeout", "60s"};

Engine::Engine(const nixl::Settings &settings) : Backend(settings)
{
    failed = guarded("create", [this] { return open(); }) != Status::ok;
}

Engine::~Engine()
{
    if (event)
        api->event_free(event);
    if (agent)
        retry_while_busy(api->agent_destroy, agent, "destroy");
}

Status Engine::open()
{
    const char *timeout = std::getenv("HAULWAY_TIMEOUT");
    const auto given = parameters.find(hosted_timeout.key);
    std::vector<haul_option> options;
    haul_agent_params params = {.size = sizeof(params), .name = agent_name.c_str()};
    std::string blob;

    if ((!timeout || !*timeout) && (given == parameters.end() || given->second.empty()))
        options.push_back(hosted_timeout);
    /* Hosts hand back the plugin's list of parameters, whose empty values mean "not set". */
    for (const auto &[key, value] : parameters)
        if (!value.empty())
            options.push_back({key.c_str(), value.c_str()});
    params.options = options.data();
    params.option_count = options.size();

    Status status = translate(api->agent_create(&params, &agent), "create");
    if (status == Status::ok)
        status = export_blob(0, 0, blob);
    return status == Status::ok ? load_agent(agent_name, blob) : status;
}

/* With region 0, a selecting blob reaches nothing, and any other reaches everything. */
Status Engine::export_blob(haul_region_t region, uint32_t flags, std::string &blob) const
{
    const haul_blob_params params = {.size = sizeof(params),
                                     .flags = flags,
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

std::vector<nixl::Memory> Engine::memory_types() noexcept
{
    try {
        return {nixl::Memory::host, nixl::Memory::gpu};
    } catch (const std::bad_alloc &) {
        return {};
    }
}

std::vector<nixl::Memory> Engine::memories() const
{
    return memory_types();
}

bool Engine::reaches_peers() const
{
    return true;
}

bool Engine::reaches_itself() const
{
    return true;
}

bool Engine::notifies() const
{
    return true;
}

} // namespace haulway
