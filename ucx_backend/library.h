/* Loads UCX on first use, and keeps it from disturbing the host program. */
#ifndef HW_UCX_LIBRARY_H
#define HW_UCX_LIBRARY_H

#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include "notify/address.h"

#define UCX_FUNCTIONS(X)                                                                           \
    X(ucp_am_send_nbx)                                                                             \
    X(ucp_dt_create_generic)                                                                       \
    X(ucp_dt_destroy)                                                                              \
    X(ucp_cleanup)                                                                                 \
    X(ucp_config_modify)                                                                           \
    X(ucp_config_read)                                                                             \
    X(ucp_config_release)                                                                          \
    X(ucp_context_print_info)                                                                      \
    X(ucp_context_query)                                                                           \
    X(ucp_ep_close_nbx)                                                                            \
    X(ucp_ep_create)                                                                               \
    X(ucp_ep_flush_nbx)                                                                            \
    X(ucp_ep_print_info)                                                                           \
    X(ucp_ep_rkey_unpack)                                                                          \
    X(ucp_get_nbx)                                                                                 \
    X(ucp_get_version)                                                                             \
    X(ucp_init_version)                                                                            \
    X(ucp_mem_map)                                                                                 \
    X(ucp_mem_unmap)                                                                               \
    X(ucp_put_nbx)                                                                                 \
    X(ucp_request_free)                                                                            \
    X(ucp_rkey_buffer_release)                                                                     \
    X(ucp_rkey_destroy)                                                                            \
    X(ucp_rkey_pack)                                                                               \
    X(ucp_worker_arm)                                                                              \
    X(ucp_worker_create)                                                                           \
    X(ucp_worker_destroy)                                                                          \
    X(ucp_worker_get_address)                                                                      \
    X(ucp_worker_get_efd)                                                                          \
    X(ucp_worker_progress)                                                                         \
    X(ucp_worker_release_address)                                                                  \
    X(ucp_worker_set_am_recv_handler)                                                              \
    X(ucp_worker_signal)                                                                           \
    X(ucs_log_push_handler)                                                                        \
    X(ucs_status_string)

#define UCX_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses): a name */

struct ucx_library {
    UCX_FUNCTIONS(UCX_MEMBER)
    unsigned major;
    unsigned minor;
    unsigned release;
};

/* Filled in once hw_ucx_load() has succeeded. */
extern struct ucx_library hw_ucx;

/* ---- api.c ---- */

/*
 * Opens the first of the comma-separated `sonames` that loads, and fills in hw_ucx. Only
 * hw_ucx_load() calls it, under its lock. Returns a status.
 */
int hw_ucx_resolve(const char *sonames);

/* ---- library.c ---- */

/*
 * Chooses a UCX and loads it, once for the process. Thread-safe. Returns a status, which is
 * HAUL_ENOPATH if UCX is missing or too old.
 */
int hw_ucx_load(void);

/* Returns true if the loaded UCX has this version or a later one. */
static inline bool ucx_at_least(unsigned major, unsigned minor)
{
    return hw_ucx.major > major || (hw_ucx.major == major && hw_ucx.minor >= minor);
}

/* ---- environment.c ---- */

/*
 * Adds the variables that keep UCX's constructors from installing signal handlers and memory hooks,
 * unless the user has set them. Call it before loading UCX, under hw_ucx_load()'s lock. Returns a
 * status.
 */
int hw_ucx_environment_set(void);

/*
 * Removes the variables that hw_ucx_environment_set() added. Call it after loading UCX, under the
 * same lock, even if either step failed.
 */
void hw_ucx_environment_restore(void);

/* ---- sockets.c ---- */

/*
 * Redirects libucs's imports of socket(), accept(), bind() and connect() to our wrappers. Call it
 * once, under hw_ucx_load()'s lock and after hw_ucx_log_divert().
 */
void hw_ucx_sockets_intercept(void);

/*
 * Starts watching UCX's sockets on this thread, or stops if `to` is NULL. While it watches, a dial
 * beyond loopback fails at once, and `*to` gets the last address beyond loopback that UCX bound or
 * tried to dial. Needs no lock. Only a thread's first call can fail, for lack of memory.
 */
int hw_ucx_sockets_watch(struct nt_address *to);

/* ---- isolation.c ---- */

/*
 * Sends UCX's log to ours. With `shared`, the host uses this UCX too, and only the lines that our
 * own calls cause are taken. Call it once, under hw_ucx_load()'s lock.
 */
void hw_ucx_log_divert(bool shared);

/*
 * Marks this thread as inside a call into UCX, so that what UCX logs is known to be ours. Calls may
 * nest. Needs no lock.
 */
void hw_ucx_enter(void);

/* Undoes one hw_ucx_enter(). */
void hw_ucx_leave(void);

/*
 * Does hw_ucx_enter(), and blocks all signals so that a thread which UCX starts takes none of the
 * host's. Stores the old mask in `*saved`.
 */
void hw_ucx_enter_masked(sigset_t *saved);

/* Undoes hw_ucx_enter_masked(), and restores the signal mask. */
void hw_ucx_leave_masked(const sigset_t *saved);

/*
 * UCX aborts on some paths if it runs out of descriptors, so we check that this many are free
 * before it starts a context or a worker, or opens an endpoint.
 */
#define UCX_START_DESCRIPTORS 32
#define UCX_ENDPOINT_DESCRIPTORS 4

/*
 * Checks that `count` file descriptors, at most UCX_START_DESCRIPTORS, can be opened now.
 * Thread-safe. Returns HAUL_OK or HAUL_ERESOURCE.
 */
int hw_ucx_check_descriptors(unsigned count);

/*
 * Sets the error text "UCX cannot `what`", with UCX's name for `error` and the first error that it
 * logged since hw_ucx_enter(). Returns `status`, or HAUL_ERESOURCE if UCX ran out of memory.
 */
int hw_ucx_fail(int status, const char *what, ucs_status_t error);

#endif
