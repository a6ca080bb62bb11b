/*
 * This agent's registrations.
 *
 * NIXL refuses new metadata for a range that it knows, and allocators hand out the same range
 * again. So a range keeps the blob of its first registration, also after it was deregistered. Each
 * registration is a new region all the same, which keeps old requests revoked. The blob reaches
 * each of them, and peers learn of the current one because it is published: see remote_memory.cpp.
 */
#include "hosts/nixl/engine.h"

namespace haulway
{

/* Deregistered ranges whose blobs are kept. */
static constexpr size_t most_retired = 1 << 16;

static constexpr uint32_t range_flags = HAUL_BLOB_SELECT | HAUL_BLOB_RANGES | HAUL_BLOB_BRIEF;

Status Engine::add_region(nixl::Metadata &registration, nixl::Memory memory)
{
    /* The GPU is found from the address, so NIXL's device number is not needed. */
    const haul_region_params params = {
        .size = sizeof(params),
        .flags = HAUL_REGION_PUBLISHED,
        .address = reinterpret_cast<void *>(registration.extent.first),
        .length = registration.extent.second,
        .memory = memory == nixl::Memory::gpu ? HAUL_MEMORY_CUDA : HAUL_MEMORY_HOST,
    };
    haul_region_t region = 0;
    Status status = Status::ok;

    if (params.length)
        status = translate(api->region_register(agent, &params, &region), "register");
    if (status == Status::ok && registration.blob.empty())
        status = guarded("register",
                         [&] { return export_blob(region, range_flags, registration.blob); });
    if (status == Status::ok)
        registration.region = region;
    else if (region)
        retry_while_busy(api->region_deregister, region, "deregister");
    return status;
}

Status Engine::register_range(const nixl::Range &range, const nixl::Memory &memory,
                              nixl::Metadata *&out)
{
    if (memory != nixl::Memory::host && memory != nixl::Memory::gpu)
        return fail(Status::unsupported, "register", "only DRAM and VRAM are supported");

    return guarded("register", [&] {
        const Extent extent = {range.address, range.length};
        const std::lock_guard lock(registrations_lock);
        const auto [entry, is_new] = registrations.try_emplace(extent);
        nixl::Metadata &registration = entry->second;

        registration.extent = extent;
        if (!registration.users) {
            const Status status = add_region(registration, memory);

            if (status != Status::ok && is_new)
                registrations.erase(entry);
            if (status != Status::ok)
                return status;
            if (!is_new)
                retired.erase(registration.retired_at);
        }
        registration.users++;
        out = &registration;
        return Status::ok;
    });
}

void Engine::retire(nixl::Metadata &registration)
{
    registration.retired_at = retired.insert(retired.end(), registration.extent);
    if (retired.size() > most_retired) {
        registrations.erase(retired.front());
        retired.pop_front();
    }
}

Status Engine::deregister_range(nixl::Metadata *registration)
{
    return guarded("deregister", [&] {
        std::unique_lock lock(registrations_lock);

        if (--registration->users)
            return Status::ok;

        const haul_region_t region = std::exchange(registration->region, 0);

        retire(*registration);
        /* The first try withdraws the region. Only a wait for a frozen peer is left after it. */
        if (!region || api->region_deregister(region) == HAUL_OK)
            return Status::ok;
        lock.unlock();
        return retry_while_busy(api->region_deregister, region, "deregister");
    });
}

Status Engine::describe_range(const nixl::Metadata *registration, std::string &blob) const
{
    return guarded("export metadata", [&] {
        blob = registration->blob;
        return Status::ok;
    });
}

} // namespace haulway
