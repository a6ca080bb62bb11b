/* libibverbs, loaded on first use. The data path's calls are inline and need no symbol. */
#ifndef HV_API_H
#define HV_API_H

#include <infiniband/verbs.h>

#undef ibv_query_port

#define HV_FUNCTIONS(X)                                                                            \
    X(ibv_get_device_list)                                                                         \
    X(ibv_free_device_list)                                                                        \
    X(ibv_open_device)                                                                             \
    X(ibv_close_device)                                                                            \
    X(ibv_query_device)                                                                            \
    X(ibv_query_port)                                                                              \
    X(ibv_query_pkey)                                                                              \
    X(_ibv_query_gid_table)                                                                        \
    X(ibv_get_async_event)                                                                         \
    X(ibv_ack_async_event)                                                                         \
    X(ibv_alloc_pd)                                                                                \
    X(ibv_dealloc_pd)                                                                              \
    X(ibv_reg_mr_iova2)                                                                            \
    X(ibv_reg_dmabuf_mr)                                                                           \
    X(ibv_dereg_mr)                                                                                \
    X(ibv_create_comp_channel)                                                                     \
    X(ibv_destroy_comp_channel)                                                                    \
    X(ibv_create_cq)                                                                               \
    X(ibv_destroy_cq)                                                                              \
    X(ibv_get_cq_event)                                                                            \
    X(ibv_ack_cq_events)                                                                           \
    X(ibv_create_qp)                                                                               \
    X(ibv_modify_qp)                                                                               \
    X(ibv_destroy_qp)                                                                              \
    X(ibv_wc_status_str)                                                                           \
    X(ibv_is_fork_initialized)                                                                     \
    X(ibv_fork_init)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member */
#define HV_MEMBER(function) __typeof__(function) *function;

/* The library's functions. They are valid once hv_api_load() has succeeded. */
struct hv_api {
    HV_FUNCTIONS(HV_MEMBER)
};

extern struct hv_api hv_api;

/*
 * Loads libibverbs and fills in hv_api, once for the process. Thread-safe. Returns HAUL_OK, or
 * HAUL_ENOPATH if the library or a symbol is missing.
 */
int hv_api_load(void);

/*
 * Returns advice on RLIMIT_MEMLOCK to append to an error message, when a call that pins memory has
 * failed with the errno `error`. The text is in `buffer`, or is "" if that limit cannot be the
 * cause.
 */
const char *hv_memlock_hint(int error, char *buffer, size_t size);

#endif
