/*
 * Peers' registrations.
 *
 * A range's blob may name a region that is long gone, while the range has been registered again:
 * see memory.cpp. So the first request that needs a range loads its blob, and waits for the peer to
 * publish the current region. It is bound to the blob's own only when the peer does not answer, or
 * has no such range any more. If that region is gone it fails as revoked, and touches nothing.
 */
#include <cstring>
#include <memory>
#include <unordered_set>

#include "hosts/nixl/engine.h"

namespace haulway
{

/* How long a prepare waits for the peer to publish a range. */
static constexpr int64_t publish_timeout_us = 250000;

namespace
{

void note_owner(const char *section, const char *item, const char *key, const char *value,
                void *owner)
{
    if (std::strcmp(section, "agent") == 0 && std::strcmp(key, "id") == 0)
        *static_cast<uint64_t *>(owner) = std::strtoull(value, nullptr, 16);
}

} // namespace

void Engine::load_ranges(const nixl::BlockList &remote) const
{
    std::unordered_set<const nixl::Metadata *> seen = {nullptr};
    haul_peer_t owner = 0;

    for (const nixl::Block &block : remote.blocks)
        if (block.length && seen.insert(block.region).second && !block.region->blob.empty())
            api->peer_load(agent, block.region->blob.data(), block.region->blob.size(), &owner);
}

int Engine::prepare_anew(const std::string &name, haul_peer_t peer, const nixl::BlockList &remote,
                         const haul_xfer_params &params, haul_xfer_t &xfer) const
{
    uint64_t request = 0;

    reconnect(name);
    load_ranges(remote);
    api->peer_sync(peer, &request, publish_timeout_us);

    const int status = api->xfer_prepare(peer, &params, &xfer);

    if (status != HAUL_ERANGE)
        return status;
    load_ranges(remote);
    return api->xfer_prepare(peer, &params, &xfer);
}

Status Engine::load_remote_range(const nixl::Range &range, const nixl::Memory &memory,
                                 const std::string &name, nixl::Metadata *&out)
{
    const std::string &blob = range.description;
    haul_peer_info info = {.size = sizeof(info)};
    haul_peer_t peer = 0;
    uint64_t owner = 0;

    if (!find_peer(name, peer))
        return Status::not_found;

    int status = api->blob_describe(blob.data(), blob.size(), note_owner, &owner);

    if (status == HAUL_OK)
        status = api->peer_info(peer, &info);
    /* Partial metadata of a peer that has restarted since its connection info was loaded. */
    if (status == HAUL_OK && info.id != owner)
        return fail(Status::mismatch, name.c_str(), "the region is of another agent of that name");
    if (status != HAUL_OK)
        return translate(status, "load a region");
    return guarded("load a region", [&] {
        out = new nixl::Metadata{.extent = {range.address, range.length}, .blob = blob};
        return Status::ok;
    });
}

/* This agent is its own peer, and has loaded a whole blob. */
Status Engine::load_own_range(nixl::Metadata *registration, nixl::Metadata *&out)
{
    return guarded("load a region", [&] {
        out = new nixl::Metadata{.extent = registration->extent};
        return Status::ok;
    });
}

Status Engine::unload_range(nixl::Metadata *loaded)
{
    delete loaded;
    return Status::ok;
}

} // namespace haulway
