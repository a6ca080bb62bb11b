/* Transfers. One NIXL request is one prepared list. */
#include <chrono>
#include <memory>
#include <optional>

#include "hosts/nixl/engine.h"

namespace haulway
{

using Clock = std::chrono::steady_clock;

/*
 * A peer that exits deregisters its memory first. A revocation is reported only after this long, so
 * that the exit which follows it can be reported in its place.
 */
static constexpr auto exit_timeout = std::chrono::milliseconds(250);

struct nixl::Request {
    haul_peer_t peer = 0;
    haul_xfer_t xfer = 0;
    /* The notification of a post that the peer had no room for. check() posts it again. */
    std::optional<std::string> deferred;
    std::optional<Clock::time_point> revoked_at;
    bool is_running = false; /* as far as NIXL knows */
    bool was_refused = false;
};

static int start(haul_xfer_t xfer, const std::string *message)
{
    haul_post_params params = {.size = sizeof(params)};

    if (message) {
        params.flags = HAUL_POST_NOTIFY;
        params.message = message->data();
        params.message_length = message->size();
    }
    return api->xfer_post(xfer, &params);
}

Status Engine::prepare(const nixl::Operation &op, const nixl::BlockList &local,
                       const nixl::BlockList &remote, const std::string &name, nixl::Request *&out,
                       const nixl::PostOptions *options) const
{
    haul_peer_t peer = 0;

    if (!find_peer(name, peer))
        return Status::not_found;

    return guarded("prepare", [&] {
        auto request = std::make_unique<nixl::Request>();
        haul_peer_info info = {.size = sizeof(info)};
        const size_t count = local.blocks.size();
        const auto blocks = std::make_unique_for_overwrite<haul_block[]>(count);
        const haul_xfer_params params = {.size = sizeof(params),
                                         .op =
                                             op == nixl::Operation::write ? HAUL_WRITE : HAUL_READ,
                                         .blocks = blocks.get(),
                                         .block_count = count};

        /* NIXL has checked that the lists pair up, in number and in length. */
        for (size_t i = 0; i < count; i++)
            blocks[i] = {local.blocks[i].address, remote.blocks[i].address, local.blocks[i].length};
        request->peer = peer;
        /* This reads what the peer has published or withdrawn so far. */
        api->peer_info(peer, &info);

        int status = api->xfer_prepare(peer, &params, &request->xfer);

        if (status == HAUL_ERANGE)
            status = prepare_anew(name, peer, remote, params, request->xfer);
        if (status == HAUL_OK)
            out = request.release();
        return translate(status, "prepare");
    });
}

Status Engine::to_nixl_status(nixl::Request &request, int status) const noexcept
{
    if (status == HAUL_EREVOKED) {
        haul_peer_info info = {.size = sizeof(info)};

        if (!request.revoked_at)
            request.revoked_at = Clock::now();
        api->agent_progress(agent);
        request.is_running = false;
        if (api->peer_info(request.peer, &info) == HAUL_OK && info.state == HAUL_PEER_LOST)
            return fail(Status::peer_gone, info.name, info.reason);
        status = Clock::now() < *request.revoked_at + exit_timeout ? HAUL_PENDING
                                                                   : api->xfer_check(request.xfer);
    }
    request.is_running = status == HAUL_PENDING;
    return translate(status, "transfer");
}

Status Engine::post(const nixl::Operation &op, const nixl::BlockList &local,
                    const nixl::BlockList &remote, const std::string &name, nixl::Request *&request,
                    const nixl::PostOptions *options) const
{
    const std::string *message = options && options->notify ? &options->message : nullptr;
    int status = start(request->xfer, message);

    request->revoked_at.reset();
    if (status == HAUL_ELOST && reconnect(name))
        status = start(request->xfer, message);
    if (status != HAUL_EAGAIN || !message)
        return to_nixl_status(*request, status);
    return guarded("transfer", [&] {
        request->deferred = *message;
        return to_nixl_status(*request, HAUL_PENDING);
    });
}

Status Engine::check(nixl::Request *request) const
{
    if (!request->deferred)
        return to_nixl_status(*request, api->xfer_check(request->xfer));

    api->agent_progress(agent);
    const int status = start(request->xfer, &*request->deferred);
    if (status == HAUL_EAGAIN)
        return Status::pending;
    request->deferred.reset();
    return to_nixl_status(*request, status);
}

/*
 * A write cannot be stopped while a frozen peer holds some of it. NIXL passes on one refusal for a
 * running request. After that it frees the request whatever this returns, so this must wait.
 */
Status Engine::release(nixl::Request *request) const
{
    if (request->is_running && !std::exchange(request->was_refused, true) &&
        api->xfer_cancel(request->xfer) == HAUL_EBUSY)
        return fail(Status::failed, "release refused; keep the memory and repeat it",
                    api->last_error());

    const Status status = retry_while_busy(api->xfer_release, request->xfer, "release");

    if (status == Status::ok)
        delete request;
    return status;
}

} // namespace haulway
