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
    /* Creates the agent. After a failure, `failed` is true. */
    explicit Engine(const nixl::Settings &settings);
    /* Destroys the agent, and waits until no peer can touch its memory. */
    ~Engine() override;

    /* Returns the kinds of memory that the backend takes: host and GPU. */
    static std::vector<nixl::Memory> memory_types() noexcept;

    /* Returns true: transfers to other agents work. */
    bool reaches_peers() const override;
    /* Returns true: transfers within one agent work. */
    bool reaches_itself() const override;
    /* Returns true: notifications work. */
    bool notifies() const override;
    /* Returns memory_types(). */
    std::vector<nixl::Memory> memories() const override;

    /* ---- peers.cpp ---- */

    /* Stores the connection info: a blob without regions. */
    Status describe_agent(std::string &blob) const override;
    /* Loads a peer's connection info, in place of any peer of that name. Takes `peers_lock`. */
    Status load_agent(const std::string &name, const std::string &blob) override;
    /* Dials a loaded peer again if it was lost. Takes `peers_lock`. */
    Status connect(const std::string &name) override;
    /* Removes a peer, and waits for its transfers to stop. Takes `peers_lock`. */
    Status disconnect(const std::string &name) override;
    /* Appends the notifications that have arrived, without waiting. Takes `events_lock`. */
    Status take_notifications(nixl::Notifications &notifications) override;
    /* Sends a notification, and waits up to 10 s if the peer has no room. Takes `peers_lock`. */
    Status notify(const std::string &name, const std::string &message) const override;

    /* ---- memory.cpp ---- */

    /* Registers a range, or counts one more user of it. Takes `registrations_lock`. */
    Status register_range(const nixl::Range &range, const nixl::Memory &memory,
                          nixl::Metadata *&out) override;
    /*
     * Drops one user of a range. The last deregisters it, and waits until no peer can touch it.
     * Takes `registrations_lock`.
     */
    Status deregister_range(nixl::Metadata *registration) override;
    /* Stores the blob through which a peer reaches a registered range. */
    Status describe_range(const nixl::Metadata *registration, std::string &blob) const override;

    /* ---- remote_memory.cpp ---- */

    /* Makes the metadata through which this agent transfers to a range of its own. */
    Status load_own_range(nixl::Metadata *registration, nixl::Metadata *&out) override;
    /*
     * Checks that a range's blob is from the peer `name`, and keeps it for prepare(). Takes
     * `peers_lock`.
     */
    Status load_remote_range(const nixl::Range &range, const nixl::Memory &memory,
                             const std::string &name, nixl::Metadata *&out) override;
    /* Frees what load_own_range() or load_remote_range() made. */
    Status unload_range(nixl::Metadata *loaded) override;

    /* ---- transfer.cpp ---- */

    /* Prepares a transfer of the paired blocks to the peer `name`. Takes `peers_lock`. */
    Status prepare(const nixl::Operation &op, const nixl::BlockList &local,
                   const nixl::BlockList &remote, const std::string &name, nixl::Request *&out,
                   const nixl::PostOptions *options) const override;
    /*
     * Posts a prepared transfer without waiting, and reconnects a lost peer first. Returns
     * Status::pending while it runs.
     */
    Status post(const nixl::Operation &op, const nixl::BlockList &local,
                const nixl::BlockList &remote, const std::string &name, nixl::Request *&request,
                const nixl::PostOptions *options) const override;
    /*
     * Returns the status of the last post, and repeats one that had to wait for room for its
     * notification.
     */
    Status check(nixl::Request *request) const override;
    /*
     * Stops a transfer and frees the request. If a running one cannot be stopped yet, the first
     * call fails and the next waits.
     */
    Status release(nixl::Request *request) const override;

  private:
    struct Peer {
        haul_peer_t handle = 0;
        std::string blob; /* loading it again reconnects a lost peer */
    };

    /* Creates the agent from NIXL's parameters, and loads it as its own peer. */
    Status open();
    /* Stores a blob for `region`, or for no one region if that is 0. `flags` are HAUL_BLOB_*. */
    Status export_blob(haul_region_t region, uint32_t flags, std::string &blob) const;
    /*
     * Looks a peer up by name. Takes `peers_lock`. Returns false, and prints why, if it is not
     * loaded.
     */
    bool find_peer(const std::string &name, haul_peer_t &peer) const noexcept;
    /*
     * Loads a peer's blob again, which dials it if it was lost. Takes `peers_lock`. Returns true on
     * success.
     */
    bool reconnect(const std::string &name) const noexcept;
    /*
     * Registers a range with the agent, and exports its blob the first time. The caller holds
     * `registrations_lock`.
     */
    Status add_region(nixl::Metadata &registration, nixl::Memory memory);
    /*
     * Keeps the blob of a range without users, and drops the oldest such past a limit. The caller
     * holds `registrations_lock`.
     */
    void retire(nixl::Metadata &registration);
    /* Loads the blob of each remote range that the blocks name. */
    void load_ranges(const nixl::BlockList &remote) const;
    /*
     * Prepares a transfer that names a range of which no region is known yet: loads the ranges'
     * blobs, and waits briefly for the peer to publish. Returns a HAUL_* status.
     */
    int prepare_anew(const std::string &name, haul_peer_t peer, const nixl::BlockList &remote,
                     const haul_xfer_params &params, haul_xfer_t &xfer) const;
    /* Returns NIXL's code for what a transfer's post or check has just returned. */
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
