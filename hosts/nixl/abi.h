/*
 * What a backend needs of NIXL's binary interface, as NIXL 1.0 to 1.5 have it on libstdc++.
 *
 * No package has NIXL's headers, and the backend links no symbol of NIXL's. So only layouts count:
 * the order of fields and of virtual functions. The names are this project's. abi_check.cpp
 * compares them with NIXL's headers, and host_check.cpp with the NIXL that loads the backend.
 */
#ifndef HOSTS_NIXL_ABI_H
#define HOSTS_NIXL_ABI_H

#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace haulway::nixl
{

constexpr int plugin_version = 1;

enum class Status : int {
    pending = 1,
    ok = 0,
    bad_argument = -2,
    failed = -3,
    not_found = -4,
    mismatch = -5,
    not_allowed = -6,
    unsupported = -9,
    peer_gone = -10,
    cancelled = -11,
};

enum class Memory : int { host = 0, gpu = 1 };
enum class Operation : int { read = 0, write = 1 };

using Parameters = std::unordered_map<std::string, std::string>;
using Notifications = std::vector<std::pair<std::string, std::string>>; /* sender, message */

/* The backend defines Metadata and Request. NIXL holds pointers to them, and never looks inside. */
struct Metadata;
struct Request;

/* A range to register, or a peer's with what its backend said about it. */
struct Range {
    uintptr_t address;
    size_t length;
    uint64_t device;
    std::string description;
};

struct Block {
    uintptr_t address;
    size_t length;
    uint64_t device;
    Metadata *region;
};

/* A descriptor list. NIXL makes it, and the backend only reads it. */
struct BlockList {
    const void *virtual_table;
    Memory memory;
    std::vector<Block> blocks;
};

struct PostOptions {
    std::string message;
    bool notify;
};

/* The leading fields of NIXL's parameters for a new backend. */
struct Settings {
    std::string agent_name;
    std::string backend_name;
    Parameters *parameters;
};

/* NIXL's nixlBackendEngine. engine.h says what each virtual function does. */
class Backend
{
  public:
    explicit Backend(const Settings &settings)
        : backend_name(settings.backend_name), parameters(*settings.parameters),
          agent_name(settings.agent_name)
    {
    }

    Backend(const Backend &) = delete;
    Backend &operator=(const Backend &) = delete;
    virtual ~Backend() = default;

    virtual bool reaches_peers() const = 0;
    virtual bool reaches_itself() const = 0;
    virtual bool notifies() const = 0;
    virtual std::vector<Memory> memories() const = 0;
    virtual Status register_range(const Range &range, const Memory &memory, Metadata *&out) = 0;
    virtual Status deregister_range(Metadata *registration) = 0;
    virtual Status connect(const std::string &peer) = 0;
    virtual Status disconnect(const std::string &peer) = 0;
    virtual Status unload_range(Metadata *loaded) = 0;
    virtual Status prepare(const Operation &op, const BlockList &local, const BlockList &remote,
                           const std::string &peer, Request *&out,
                           const PostOptions *options) const = 0;
    virtual Status post(const Operation &op, const BlockList &local, const BlockList &remote,
                        const std::string &peer, Request *&request,
                        const PostOptions *options) const = 0;
    virtual Status check(Request *request) const = 0;
    virtual Status release(Request *request) const = 0;

    /* Calls with a body here are features that Haulway lacks. Their arguments are left out. */
    virtual Status view_remote_memory() const
    {
        return Status::unsupported;
    }

    virtual Status view_local_memory() const
    {
        return Status::unsupported;
    }

    virtual void release_view() const
    {
    }

    virtual Status describe_range(const Metadata *registration, std::string &out) const = 0;
    virtual Status describe_agent(std::string &out) const = 0;
    virtual Status load_agent(const std::string &peer, const std::string &description) = 0;
    virtual Status load_remote_range(const Range &range, const Memory &memory,
                                     const std::string &peer, Metadata *&out) = 0;
    virtual Status load_own_range(Metadata *registration, Metadata *&out) = 0;
    virtual Status take_notifications(Notifications &out) = 0;
    virtual Status notify(const std::string &peer, const std::string &message) const = 0;

    virtual Status query_storage() const
    {
        return Status::unsupported;
    }

    virtual Status estimate_cost() const
    {
        return Status::unsupported;
    }

    /* NIXL's inline functions read these directly. */
    std::string backend_name;
    Parameters parameters;
    std::vector<char> telemetry; /* stays empty, so the type of its elements does not matter */
    std::mutex telemetry_lock;
    bool failed = false; /* the constructor has failed */
    std::string agent_name;
    bool has_telemetry = false;
};

/* What nixl_plugin_init() returns. */
struct Plugin {
    int version;
    Backend *(*create)(const Settings *settings);
    void (*destroy)(Backend *backend);
    const char *(*name)();
    const char *(*release)();
    Parameters (*parameters)();
    std::vector<Memory> (*memories)();
};

} // namespace haulway::nixl

#endif
