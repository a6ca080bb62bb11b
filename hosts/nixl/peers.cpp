/* Peers by name, and notifications. */
#include <chrono>
#include <thread>

#include "hosts/nixl/engine.h"

namespace haulway
{

/* How long a standalone notification waits for a peer that has stopped reading them. */
static constexpr auto notify_timeout = std::chrono::seconds(10);

bool Engine::find_peer(const std::string &name, haul_peer_t &peer) const noexcept
{
    const std::shared_lock lock(peers_lock);
    const auto found = peers.find(name);

    if (found == peers.end()) {
        fail(Status::not_found, name.c_str(), "its connection info is not loaded");
        return false;
    }
    peer = found->second.handle;
    return true;
}

Status Engine::describe_agent(std::string &blob) const
{
    return guarded("export metadata", [&] { return export_blob(0, HAUL_BLOB_SELECT, blob); });
}

Status Engine::load_agent(const std::string &name, const std::string &blob)
{
    /* When a load fails half-way, NIXL forgets the peer without telling its backends. */
    disconnect(name);

    return guarded("load a peer", [&] {
        Peer peer = {.blob = blob};
        const int status = api->peer_load(agent, blob.data(), blob.size(), &peer.handle);

        if (status == HAUL_OK) {
            const std::unique_lock lock(peers_lock);
            peers[name] = std::move(peer);
        }
        return translate(status, "load a peer");
    });
}

/*
 * When a host loads the same metadata again after a failure, NIXL 1.5 tells no backend. So a lost
 * peer is also dialled again by whatever is next sent to it.
 */
bool Engine::reconnect(const std::string &name) const noexcept
{
    const std::shared_lock lock(peers_lock);
    const auto found = peers.find(name);
    haul_peer_t peer = 0;

    return found != peers.end() && api->peer_load(agent, found->second.blob.data(),
                                                  found->second.blob.size(), &peer) == HAUL_OK;
}

Status Engine::connect(const std::string &name)
{
    haul_peer_t peer = 0;

    if (!find_peer(name, peer))
        return Status::not_found;
    return reconnect(name) ? Status::ok : fail(Status::failed, "connect", api->last_error());
}

Status Engine::disconnect(const std::string &name)
{
    std::unique_lock lock(peers_lock);
    const auto removed = peers.extract(name);

    /* Removal waits for the peer's transfers to stop; those to other peers must go on. */
    lock.unlock();
    if (!removed)
        return Status::not_found;
    return retry_while_busy(api->peer_remove, removed.mapped().handle, "remove a peer");
}

Status Engine::take_notifications(nixl::Notifications &notifications)
{
    /* A peer that sends without a pause must not keep the caller here. */
    constexpr size_t most = 1 << 16;

    return guarded("get notifications", [&] {
        const std::lock_guard lock(events_lock);

        while (notifications.size() < most) {
            /* If copying an event throws, it stays for the next call. */
            const int status = event ? HAUL_OK : api->event_next(agent, 0, &event);

            if (status != HAUL_OK)
                return status == HAUL_PENDING ? Status::ok : translate(status, "get an event");
            if (event->type == HAUL_EVENT_NOTIFICATION)
                notifications.emplace_back(
                    event->peer_name,
                    std::string(static_cast<const char *>(event->message), event->message_length));
            api->event_free(std::exchange(event, nullptr));
        }
        return Status::ok;
    });
}

Status Engine::notify(const std::string &name, const std::string &message) const
{
    haul_peer_t peer = 0;

    if (!find_peer(name, peer))
        return Status::not_found;

    /* NIXL has no "try again", so back-pressure becomes a wait, and at last an error. */
    int status = api->notify(peer, message.data(), message.size());
    if (status == HAUL_EAGAIN) {
        const auto deadline = std::chrono::steady_clock::now() + notify_timeout;

        while (status == HAUL_EAGAIN && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::sleep_for(std::chrono::microseconds(100));
            api->agent_progress(agent);
            status = api->notify(peer, message.data(), message.size());
        }
    }
    const Status result = translate(status, "notify");

    /* It is not sent again: it would be queued, and the caller would never learn of the loss. */
    if (status == HAUL_ELOST)
        reconnect(name);
    return result;
}

} // namespace haulway
