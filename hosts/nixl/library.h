/* Haulway's table, and the translation of its errors into NIXL's. */
#ifndef HOSTS_NIXL_LIBRARY_H
#define HOSTS_NIXL_LIBRARY_H

#include <exception>

#include <haulway.h>

#include "hosts/nixl/abi.h"

namespace haulway
{

using nixl::Status;

/* Set by load_library(), before NIXL can create a backend. */
extern const haul_api *api;

/* Loads libhaulway.so and sets `api`. Returns the reason for a failure, or "". */
std::string load_library();

/*
 * Prints `what` failed and its `cause` to stderr, since NIXL passes on a code and no text. Returns
 * `status`.
 */
Status fail(Status status, const char *what, const char *cause) noexcept;

/*
 * Returns NIXL's code for the `status` that a Haulway call just returned on this thread, and prints
 * an error's cause.
 */
Status translate(int status, const char *what) noexcept;

/*
 * Repeats `stop`, a call that stops a transfer or revokes memory, until it is no longer busy. NIXL
 * cannot repeat it for us, and its callers reuse the memory as soon as we return. Returns NIXL's
 * code for the result.
 */
Status retry_while_busy(int (*stop)(uint64_t), uint64_t handle, const char *what) noexcept;

/* Returns what `body` returns. An exception must not reach NIXL, so it becomes Status::failed. */
template <typename Body> Status guarded(const char *what, Body body) noexcept
{
    try {
        return body();
    } catch (const std::exception &error) {
        return fail(Status::failed, what, error.what());
    }
}

} // namespace haulway

#endif
