/* Transfers. One NIXL request is one prepared list. */
#include <memory>
#include <optional>

#include "hosts/nixl/engine.h"

namespace haulway
{

namespace
{

struct Request : nixlBackendReqH {
    haul_xfer_t xfer = 0;
    /* The notification of a post that the peer had no room for. checkXfer() posts it again. */
    std::optional<std::string> deferred;
};

int post(haul_xfer_t xfer, const std::string *message)
{
    haul_post_params params = {.size = sizeof(params)};

    if (message) {
        params.flags = HAUL_POST_NOTIFY;
        params.message = message->data();
        params.message_length = message->size();
    }
    return api->xfer_post(xfer, &params);
}

int prepare(haul_peer_t peer, nixl_xfer_op_t op, const nixl_meta_dlist_t &local,
            const nixl_meta_dlist_t &remote, haul_xfer_t &xfer)
{
    const size_t count = local.descCount();
    const auto blocks = std::make_unique_for_overwrite<haul_block[]>(count);
    const haul_xfer_params params = {.size = sizeof(params),
                                     .op = op == NIXL_WRITE ? HAUL_WRITE : HAUL_READ,
                                     .blocks = blocks.get(),
                                     .block_count = count};

    /* NIXL has checked that the lists pair up, in number and in length. */
    for (size_t i = 0; i < count; i++)
        blocks[i] = {local[i].addr, remote[i].addr, local[i].len};
    return api->xfer_prepare(peer, &params, &xfer);
}

} // namespace

nixl_status_t Engine::prepXfer(const nixl_xfer_op_t &op, const nixl_meta_dlist_t &local,
                               const nixl_meta_dlist_t &remote, const std::string &name,
                               nixlBackendReqH *&handle, const nixl_opt_b_args_t *args) const
{
    haul_peer_t peer = 0;

    if (const nixl_status_t missing = find_peer(name, peer))
        return missing;

    return guarded("prepare", [&] {
        auto request = std::make_unique<Request>();
        const int status = prepare(peer, op, local, remote, request->xfer);

        if (status == HAUL_OK)
            handle = request.release();
        return translate(status, "prepare");
    });
}

nixl_status_t Engine::postXfer(const nixl_xfer_op_t &op, const nixl_meta_dlist_t &local,
                               const nixl_meta_dlist_t &remote, const std::string &name,
                               nixlBackendReqH *&handle, const nixl_opt_b_args_t *args) const
{
    auto *request = static_cast<Request *>(handle);
    const std::string *message = args && args->hasNotif ? &args->notifMsg : nullptr;
    int status = post(request->xfer, message);

    if (status == HAUL_ELOST && reconnect(name))
        status = post(request->xfer, message);
    if (status != HAUL_EAGAIN || !message)
        return translate(status, "transfer");
    return guarded("transfer", [&] {
        request->deferred = *message;
        return NIXL_IN_PROG;
    });
}

nixl_status_t Engine::checkXfer(nixlBackendReqH *handle) const
{
    auto *request = static_cast<Request *>(handle);

    if (!request->deferred)
        return translate(api->xfer_check(request->xfer), "transfer");

    api->agent_progress(agent);
    const int status = post(request->xfer, &*request->deferred);
    if (status == HAUL_EAGAIN)
        return NIXL_IN_PROG;
    request->deferred.reset();
    return translate(status, "transfer");
}

nixl_status_t Engine::releaseReqH(nixlBackendReqH *handle) const
{
    auto *request = static_cast<Request *>(handle);
    const nixl_status_t status = insist(api->xfer_release, request->xfer, "release");

    if (status == NIXL_SUCCESS)
        delete request;
    return status;
}

} // namespace haulway
