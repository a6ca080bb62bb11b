/* UCX itself, loaded on first use and kept from disturbing the host. */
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

/* api.c. Opens the first of the comma-separated `sonames` that loads, and fills in hw_ucx. */
int hw_ucx_resolve(const char *sonames);
/* library.c. Chooses a UCX and loads it, once for the process. */
int hw_ucx_load(void);

static inline bool ucx_at_least(unsigned major, unsigned minor)
{
    return hw_ucx.major > major || (hw_ucx.major == major && hw_ucx.minor >= minor);
}

/* environment.c. Call them around the load, under one lock. The second also after a failure. */
int hw_ucx_environment_set(void);
void hw_ucx_environment_restore(void);

/* sockets.c. Call the first once, after the load and hw_ucx_log_divert(). */
void hw_ucx_sockets_intercept(void);
/*
 * Until it is called with NULL, UCX's dials beyond loopback fail at once on this thread. Only a
 * thread's first call can fail, for lack of memory.
 */
int hw_ucx_sockets_watch(struct nt_address *to);

/* isolation.c */
/* Sends UCX's log to ours. If the host uses this UCX too, only what our own calls write. */
void hw_ucx_log_divert(bool shared);
/* Call these around every call into UCX, so that what it logs is known to be ours. They nest. */
void hw_ucx_enter(void);
void hw_ucx_leave(void);
/* The same for calls that may start a thread, which must take none of the host's signals. */
void hw_ucx_enter_masked(sigset_t *saved);
void hw_ucx_leave_masked(const sigset_t *saved);
/*
 * UCX aborts on some paths if it runs out of descriptors, so we check that this many are free
 * before it starts a context or a worker, or opens an endpoint.
 */
#define UCX_START_DESCRIPTORS 32
#define UCX_ENDPOINT_DESCRIPTORS 4
int hw_ucx_check_descriptors(unsigned count);
/* Like hw_fail(), with the reason that UCX logged since hw_ucx_enter(), if it logged one. */
int hw_ucx_fail(int status, const char *what, ucs_status_t error);

#endif
