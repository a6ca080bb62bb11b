/*
 * Peers' registrations.
 *
 * A range's blob may name a region that is long gone, while the range has been registered again:
 * see memory.cpp. So its current region is taken from what the peer publishes, and its blob is
 * loaded only when the peer does not answer, or has no such range any more. A request that is bound
 * to a region that is gone fails as revoked, and touches nothing.
 */
#include <chrono>
#include <cstring>
#include <memory>
#include <unordered_set>

#include "hosts/nixl/engine.h"

namespace haulway
{

/* How long a prepare waits for the peer to publish a range. */
static constexpr auto publish_patience = std::chrono::milliseconds(250);

namespace
{

void note_owner(const char *section, const char *item, const char *key, const char *value,
                void *owner)
{
    if (std::strcmp(section, "agent") == 0 && std::strcmp(key, "id") == 0)
        *static_cast<uint64_t *>(owner) = std::strtoull(value, nullptr, 16);
}

} // namespace

/* Reads what the peer has published or withdrawn so far. The first call subscribes to that. */
void Engine::catch_up(haul_peer_t peer) const noexcept
{
    haul_region_info info = {.size = sizeof(info)};

    api->peer_lookup(peer, "no range has this name", 0, &info);
}

void Engine::learn_regions(const std::string &name, haul_peer_t peer,
                           const nixl::BlockList &remote) const
{
    const auto deadline = std::chrono::steady_clock::now() + publish_patience;
    std::unordered_set<const nixl::Metadata *> seen = {nullptr};

    reconnect(name);
    for (const nixl::Block &block : remote.blocks) {
        if (!block.length || !seen.insert(block.region).second)
            continue;

        const nixl::Metadata &range = *block.region;
        const auto left = std::chrono::duration_cast<std::chrono::microseconds>(
            deadline - std::chrono::steady_clock::now());
        haul_region_info info = {.size = sizeof(info)};
        haul_peer_t owner = 0;

        if (api->peer_lookup(peer, name_of(range.extent).c_str(),
                             std::max<int64_t>(left.count(), 0), &info))
            api->peer_load(agent, range.blob.data(), range.blob.size(), &owner);
    }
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
    catch_up(peer);
    return guarded("load a region", [&] {
        out = new nixl::Metadata{.extent = {range.address, range.length}, .blob = blob};
        return Status::ok;
    });
}

/* This agent is its own peer. */
Status Engine::load_own_range(nixl::Metadata *registration, nixl::Metadata *&out)
{
    return guarded("load a region", [&] {
        out = new nixl::Metadata{.extent = registration->extent, .blob = registration->blob};
        return Status::ok;
    });
}

Status Engine::unload_range(nixl::Metadata *loaded)
{
    delete loaded;
    return Status::ok;
}

} // namespace haulway
