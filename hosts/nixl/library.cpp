/* Loads the library as any host does, and translates its errors. */
#include "hosts/nixl/library.h"

#include <chrono>
#include <cstdio>
#include <thread>

#include <dlfcn.h>

namespace haulway
{

const haul_api *api;

/* The backend's run path has the wheel's folder, the build's and the install's. */
std::string load_library()
{
    void *library = dlopen(HAUL_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    void *entry = library ? dlsym(library, "haul_get_api") : nullptr;

    if (!entry)
        return dlerror();
    api = reinterpret_cast<haul_get_api_fn>(entry)(HAUL_ABI_VERSION);
    return api && api->size >= sizeof(*api) ? "" : HAUL_LIBRARY " is older than this backend";
}

static Status nixl_error(int status)
{
    switch (status) {
    case HAUL_EINVAL:
    case HAUL_ERANGE:
    case HAUL_ELIMIT:
        return Status::bad_argument;
    case HAUL_ESTALE:
    case HAUL_ESTATE: /* the peer was removed; NIXL itself refuses to repost what still runs */
    case HAUL_ENOTFOUND:
        return Status::not_found;
    case HAUL_EBLOB:
    case HAUL_EVERSION:
        return Status::mismatch;
    case HAUL_ENOPATH:
        return Status::unsupported;
    case HAUL_EDENIED:
    case HAUL_EREVOKED:
        return Status::not_allowed;
    case HAUL_ECANCELED:
        return Status::cancelled;
    case HAUL_ELOST:
        /* This code makes NIXL forget the peer, so nothing else may map to it. */
        return Status::peer_gone;
    default:
        return Status::failed;
    }
}

Status fail(Status status, const char *what, const char *cause) noexcept
{
    std::fprintf(stderr, "haulway: nixl: %s: %s\n", what, cause);
    return status;
}

Status translate(int status, const char *what) noexcept
{
    if (status < 0)
        return fail(nixl_error(status), what, api->last_error());
    return status == HAUL_PENDING ? Status::pending : Status::ok;
}

static int wait_for(int (*stop)(uint64_t), uint64_t handle, const char *what) noexcept
{
    int status = stop(handle);

    if (status == HAUL_EBUSY)
        std::fprintf(stderr, "haulway: nixl: %s is waiting: %s\n", what, api->last_error());
    while (status == HAUL_EBUSY) {
        /* The call waits by itself, unless the option busy_timeout is 0. */
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        status = stop(handle);
    }
    return status;
}

Status retry_while_busy(int (*stop)(uint64_t), uint64_t handle, const char *what) noexcept
{
    int status = wait_for(stop, handle, what);

    /* The peer lacks notifications. That is said once, and the next call finishes. */
    if (status == HAUL_ELOST) {
        fail(Status::peer_gone, what, api->last_error());
        status = wait_for(stop, handle, what);
    }
    /* A stale handle, as in a forked child, has nothing left to stop. */
    return status == HAUL_ESTALE ? Status::ok : translate(status, what);
}

} // namespace haulway
