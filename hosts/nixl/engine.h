/*
 * A NIXL backend is one Haulway agent. NIXL's connection info is a blob without regions, and each
 * registration's public data is a blob of that one region.
 *
 * Hosts call NIXL from several threads with its locking off, so every method is thread-safe.
 */
#ifndef HOSTS_NIXL_ENGINE_H
#define HOSTS_NIXL_ENGINE_H

#include <map>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include <backend/backend_engine.h>

#include "hosts/nixl/library.h"

namespace haulway
{

/* A range of our memory. NIXL may register it twice, and then needs the same blob for both. */
struct Registration : nixlBackendMD {
    using Range = std::pair<uintptr_t, size_t>;

    Registration() : nixlBackendMD(true)
    {
    }

    Range range;
    haul_region_t region = 0; /* 0 for an empty range */
    std::string blob;
    size_t users = 0;
};

class Engine final : public nixlBackendEngine
{
  public:
    /* After a failure, getInitErr() is true. */
    explicit Engine(const nixlBackendInitParams *params);
    ~Engine() override;

    static nixl_mem_list_t memory_types() noexcept;

    bool supportsRemote() const override;
    bool supportsLocal() const override;
    bool supportsNotif() const override;
    nixl_mem_list_t getSupportedMems() const override;

    /* peers.cpp */
    nixl_status_t getConnInfo(std::string &blob) const override;
    nixl_status_t loadRemoteConnInfo(const std::string &name, const std::string &blob) override;
    nixl_status_t connect(const std::string &name) override;
    nixl_status_t disconnect(const std::string &name) override;
    nixl_status_t getNotifs(notif_list_t &notifications) override;
    nixl_status_t genNotif(const std::string &name, const std::string &message) const override;

    /* memory.cpp */
    nixl_status_t registerMem(const nixlBlobDesc &memory, const nixl_mem_t &type,
                              nixlBackendMD *&out) override;
    nixl_status_t deregisterMem(nixlBackendMD *metadata) override;
    nixl_status_t getPublicData(const nixlBackendMD *metadata, std::string &blob) const override;
    nixl_status_t loadLocalMD(nixlBackendMD *metadata, nixlBackendMD *&out) override;
    nixl_status_t loadRemoteMD(const nixlBlobDesc &memory, const nixl_mem_t &type,
                               const std::string &name, nixlBackendMD *&out) override;
    nixl_status_t unloadMD(nixlBackendMD *metadata) override;

    /* transfer.cpp */
    nixl_status_t prepXfer(const nixl_xfer_op_t &op, const nixl_meta_dlist_t &local,
                           const nixl_meta_dlist_t &remote, const std::string &name,
                           nixlBackendReqH *&handle, const nixl_opt_b_args_t *args) const override;
    nixl_status_t postXfer(const nixl_xfer_op_t &op, const nixl_meta_dlist_t &local,
                           const nixl_meta_dlist_t &remote, const std::string &name,
                           nixlBackendReqH *&handle, const nixl_opt_b_args_t *args) const override;
    nixl_status_t checkXfer(nixlBackendReqH *handle) const override;
    nixl_status_t releaseReqH(nixlBackendReqH *handle) const override;

  private:
    struct Peer {
        haul_peer_t handle = 0;
        std::string blob; /* loading it again reconnects a lost peer */
    };

    nixl_status_t open();
    nixl_status_t export_blob(haul_region_t region, std::string &blob) const;
    nixl_status_t find_peer(const std::string &name, haul_peer_t &peer) const noexcept;
    bool reconnect(const std::string &name) const noexcept;
    nixl_status_t add_region(Registration &registration, nixl_mem_t type);
    nixl_status_t load_region(const std::string &name, const std::string &blob, haul_peer_t &peer);

    haul_agent_t agent = 0;

    mutable std::shared_mutex peers_lock;
    std::unordered_map<std::string, Peer> peers; /* by NIXL's name; this agent is one of them */

    std::mutex registrations_lock;
    std::map<Registration::Range, Registration> registrations;

    std::mutex events_lock;
    const haul_event *event = nullptr; /* taken from the library, and not yet given to NIXL */
};

} // namespace haulway

#endif
