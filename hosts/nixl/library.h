/* Haulway's table, and the translation of its errors into NIXL's. */
#ifndef HOSTS_NIXL_LIBRARY_H
#define HOSTS_NIXL_LIBRARY_H

#include <exception>

#include <haulway.h>
#include <nixl_types.h>

namespace haulway
{

/* NULL if the library is older than this adapter; the plugin then refuses to load. */
extern const haul_api *const api;

/* NIXL passes on a code and no text, so the cause goes to stderr. Returns `status`. */
nixl_status_t fail(nixl_status_t status, const char *what, const char *cause) noexcept;

/* NIXL's code for what a call just returned on this thread. Reports an error's cause. */
nixl_status_t translate(int status, const char *what) noexcept;

/*
 * Repeats a call that stops a transfer or revokes memory until it is no longer busy. NIXL cannot
 * repeat it for us, and its callers reuse the memory as soon as we return.
 */
nixl_status_t insist(int (*stop)(uint64_t), uint64_t handle, const char *what) noexcept;

/* Runs `body`, and keeps its exceptions from reaching NIXL. */
template <typename Body> nixl_status_t guarded(const char *what, Body body) noexcept
{
    try {
        return body();
    } catch (const std::exception &error) {
        return fail(NIXL_ERR_BACKEND, what, error.what());
    }
}

} // namespace haulway

#endif
