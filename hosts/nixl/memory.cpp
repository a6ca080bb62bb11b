/* Our registrations, and those of peers. */
#include <algorithm>
#include <memory>

#include "hosts/nixl/engine.h"

namespace haulway
{

namespace
{

/* A region that was loaded into a peer. Transfers never read it: NIXL may free it under them. */
struct LoadedRegion : nixlBackendMD {
    explicit LoadedRegion(std::string region_blob)
        : nixlBackendMD(false), blob(std::move(region_blob))
    {
    }

    haul_peer_t peer = 0;
    std::string blob;
};

} // namespace

nixl_status_t Engine::add_region(Registration &registration, nixl_mem_t type)
{
    /* The GPU is found from the address, so NIXL's device number is not needed. */
    const haul_region_params params = {
        .size = sizeof(params),
        .address = reinterpret_cast<void *>(registration.range.first),
        .length = registration.range.second,
        .memory = type == VRAM_SEG ? HAUL_MEMORY_CUDA : HAUL_MEMORY_HOST,
    };

    if (params.length) {
        const int status = api->region_register(agent, &params, &registration.region);

        if (status != HAUL_OK)
            return translate(status, "register");
    }
    const nixl_status_t status =
        guarded("register", [&] { return export_blob(registration.region, registration.blob); });
    if (status != NIXL_SUCCESS && registration.region)
        insist(api->region_deregister, registration.region, "deregister");
    return status;
}

nixl_status_t Engine::registerMem(const nixlBlobDesc &memory, const nixl_mem_t &type,
                                  nixlBackendMD *&out)
{
    if (type != DRAM_SEG && type != VRAM_SEG)
        return fail(NIXL_ERR_NOT_SUPPORTED, "register", "only DRAM and VRAM are supported");

    return guarded("register", [&] {
        const Registration::Range range = {memory.addr, memory.len};
        const std::lock_guard lock(registrations_lock);
        Registration &registration = registrations[range];

        registration.range = range;
        if (const auto error = registration.users ? NIXL_SUCCESS : add_region(registration, type)) {
            registrations.erase(range);
            return error;
        }
        registration.users++;
        out = &registration;
        return NIXL_SUCCESS;
    });
}

nixl_status_t Engine::deregisterMem(nixlBackendMD *metadata)
{
    auto *registration = static_cast<Registration *>(metadata);
    std::unique_lock lock(registrations_lock);

    if (--registration->users)
        return NIXL_SUCCESS;
    const auto removed = registrations.extract(registration->range);
    lock.unlock();

    /* Transfers to ourselves reach the region through this agent's own peer. */
    const Registration &gone = removed.mapped();
    haul_peer_t self = 0;
    if (find_peer(localAgent, self) == NIXL_SUCCESS)
        api->peer_unload(self, gone.blob.data(), gone.blob.size());
    return gone.region ? insist(api->region_deregister, gone.region, "deregister") : NIXL_SUCCESS;
}

nixl_status_t Engine::getPublicData(const nixlBackendMD *metadata, std::string &blob) const
{
    return guarded("export metadata", [&] {
        blob = static_cast<const Registration *>(metadata)->blob;
        return NIXL_SUCCESS;
    });
}

nixl_status_t Engine::load_region(const std::string &name, const std::string &blob,
                                  haul_peer_t &peer)
{
    haul_peer_t owner = 0;

    if (const nixl_status_t missing = find_peer(name, peer))
        return missing;
    const int status = api->peer_load(agent, blob.data(), blob.size(), &owner);
    if (status != HAUL_OK || owner == peer)
        return translate(status, "load a region");

    /* Partial metadata of a peer that has restarted since its connection info was loaded. */
    const std::shared_lock lock(peers_lock);
    if (std::ranges::none_of(peers, [&](const auto &p) { return p.second.handle == owner; }))
        insist(api->peer_remove, owner, "remove a peer");
    return fail(NIXL_ERR_MISMATCH, name.c_str(), "the region is of another agent of that name");
}

/* A range that is registered twice is loaded once, so deregisterMem() unloads it. */
nixl_status_t Engine::loadLocalMD(nixlBackendMD *metadata, nixlBackendMD *&out)
{
    haul_peer_t self = 0;

    out = nullptr;
    return load_region(localAgent, static_cast<Registration *>(metadata)->blob, self);
}

nixl_status_t Engine::loadRemoteMD(const nixlBlobDesc &memory, const nixl_mem_t &type,
                                   const std::string &name, nixlBackendMD *&out)
{
    return guarded("load a region", [&] {
        auto loaded = std::make_unique<LoadedRegion>(memory.metaInfo);
        const nixl_status_t status = load_region(name, loaded->blob, loaded->peer);

        if (status == NIXL_SUCCESS)
            out = loaded.release();
        return status;
    });
}

nixl_status_t Engine::unloadMD(nixlBackendMD *metadata)
{
    if (const auto *loaded = static_cast<LoadedRegion *>(metadata)) {
        /* This fails only if the peer was removed first, which forgot its regions. */
        api->peer_unload(loaded->peer, loaded->blob.data(), loaded->blob.size());
        delete loaded;
    }
    return NIXL_SUCCESS;
}

} // namespace haulway
