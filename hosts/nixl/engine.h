/*
 * A NIXL backend is one Haulway agent. NIXL's connection info is a blob without regions, and each
 * registration's public data is a brief blob that reaches that one range.
 *
 * Hosts call NIXL from several threads with its locking off, so every method is thread-safe.
 */
#ifndef HOSTS_NIXL_ENGINE_H
#define HOSTS_NIXL_ENGINE_H

#include <list>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include "hosts/nixl/library.h"

namespace haulway
{

using Extent = std::pair<uintptr_t, size_t>;

/* A range of this agent's memory, or one that was loaded into a peer. */
struct nixl::Metadata {
    Extent extent;
    std::string blob;
    /* This agent's. NIXL may register a range twice. */
    haul_region_t region = 0; /* 0 for an empty range, and after the last deregistration */
    size_t users = 0;
    std::list<Extent>::iterator retired_at; /* while it has no users */
};

class Engine final : public nixl::Backend
{
  public:
    /* After a failure, `failed` is true. */
    explicit Engine(const nixl::Settings &settings);
    ~Engine() override;

    static std::vector<nixl::Memory> memory_types() noexcept;

    bool reaches_peers() const override;
    bool reaches_itself() const override;
    bool notifies() const override;
    std::vector<nixl::Memory> memories() const override;

    /* peers.cpp */
    Status describe_agent(std::string &blob) const override;
    Status load_agent(const std::string &name, const std::string &blob) override;
    Status connect(const std::string &name) override;
    Status disconnect(const std::string &name) override;
    Status take_notifications(nixl::Notifications &notifications) override;
    Status notify(const std::string &name, const std::string &message) const override;

    /* memory.cpp */
    Status register_range(const nixl::Range &range, const nixl::Memory &memory,
                          nixl::Metadata *&out) override;
    Status deregister_range(nixl::Metadata *registration) override;
    Status describe_range(const nixl::Metadata *registration, std::string &blob) const override;

    /* remote_memory.cpp */
    Status load_own_range(nixl::Metadata *registration, nixl::Metadata *&out) override;
    Status load_remote_range(const nixl::Range &range, const nixl::Memory &memory,
                             const std::string &name, nixl::Metadata *&out) override;
    Status unload_range(nixl::Metadata *loaded) override;

    /* transfer.cpp */
    Status prepare(const nixl::Operation &op, const nixl::BlockList &local,
                   const nixl::BlockList &remote, const std::string &name, nixl::Request *&out,
                   const nixl::PostOptions *options) const override;
    Status post(const nixl::Operation &op, const nixl::BlockList &local,
                const nixl::BlockList &remote, const std::string &name, nixl::Request *&request,
                const nixl::PostOptions *options) const override;
    Status check(nixl::Request *request) const override;
    Status release(nixl::Request *request) const override;

  private:
    struct Peer {
        haul_peer_t handle = 0;
        std::string blob; /* loading it again reconnects a lost peer */
    };

    Status open();
    Status export_blob(haul_region_t region, uint32_t flags, std::string &blob) const;
    /* Reports a peer that is not loaded. */
    bool find_peer(const std::string &name, haul_peer_t &peer) const noexcept;
    bool reconnect(const std::string &name) const noexcept;
    Status add_region(nixl::Metadata &registration, nixl::Memory memory);
    void retire(nixl::Metadata &registration);
    void load_ranges(const nixl::BlockList &remote) const;
    int prepare_anew(const std::string &name, haul_peer_t peer, const nixl::BlockList &remote,
                     const haul_xfer_params &params, haul_xfer_t &xfer) const;
    Status to_nixl_status(nixl::Request &request, int status) const noexcept;

    haul_agent_t agent = 0;

    mutable std::shared_mutex peers_lock;
    std::unordered_map<std::string, Peer> peers; /* by NIXL's name; this agent is one of them */

    std::mutex registrations_lock;
    std::map<Extent, nixl::Metadata> registrations;
    std::list<Extent> retired; /* those without users, the oldest first */

    std::mutex events_lock;
    const haul_event *event = nullptr; /* taken from the library, and not yet given to NIXL */
};

} // namespace haulway

#endif
