#include "hosts/nixl/library.h"

#include <chrono>
#include <cstdio>
#include <thread>

namespace haulway
{

/* NOLINTNEXTLINE(cert-err58-cpp): a C function throws nothing */
const haul_api *const api = haul_get_api(HAUL_ABI_VERSION);

static nixl_status_t nixl_error(int status)
{
    switch (status) {
    case HAUL_EINVAL:
    case HAUL_ERANGE:
    case HAUL_ELIMIT:
        return NIXL_ERR_INVALID_PARAM;
    case HAUL_ESTALE:
    case HAUL_ESTATE: /* the peer was removed; NIXL itself refuses to repost what still runs */
    case HAUL_ENOTFOUND:
        return NIXL_ERR_NOT_FOUND;
    case HAUL_EBLOB:
    case HAUL_EVERSION:
        return NIXL_ERR_MISMATCH;
    case HAUL_ENOPATH:
        return NIXL_ERR_NOT_SUPPORTED;
    case HAUL_EDENIED:
    case HAUL_EREVOKED:
        return NIXL_ERR_NOT_ALLOWED;
    case HAUL_ECANCELED:
        return NIXL_ERR_CANCELED;
    case HAUL_ELOST:
        /* This code makes NIXL forget the peer, so nothing else may map to it. */
        return NIXL_ERR_REMOTE_DISCONNECT;
    default:
        return NIXL_ERR_BACKEND;
    }
}

nixl_status_t fail(nixl_status_t status, const char *what, const char *cause) noexcept
{
    std::fprintf(stderr, "haulway: nixl: %s: %s\n", what, cause);
    return status;
}

nixl_status_t translate(int status, const char *what) noexcept
{
    if (status < 0)
        return fail(nixl_error(status), what, api->last_error());
    return status == HAUL_PENDING ? NIXL_IN_PROG : NIXL_SUCCESS;
}

nixl_status_t insist(int (*stop)(uint64_t), uint64_t handle, const char *what) noexcept
{
    int status = stop(handle);

    if (status == HAUL_EBUSY)
        std::fprintf(stderr, "haulway: nixl: %s is waiting: %s\n", what, api->last_error());
    while (status == HAUL_EBUSY) {
        /* The call waits by itself, unless the option busy_timeout is 0. */
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        status = stop(handle);
    }
    /* A stale handle, as in a forked child, has nothing left to stop. */
    return status == HAUL_ESTALE ? NIXL_SUCCESS : translate(status, what);
}

} // namespace haulway
