/*
 * The functions in the table. Each checks its arguments, turns handles into references, and calls
 * core. haulway.h describes them.
 */
#ifndef HW_CALLS_H
#define HW_CALLS_H

#include "plugin/base/error.h"
#include "plugin/core/state/session.h"

/* The members of struct haul_api that a function hw_call_<name>() in this folder implements. */
#define HW_CALLS(X)                                                                                \
    X(agent_create)                                                                                \
    X(agent_destroy)                                                                               \
    X(agent_info)                                                                                  \
    X(agent_progress)                                                                              \
    X(describe)                                                                                    \
    X(metrics)                                                                                     \
    X(metrics_text)                                                                                \
    X(mem_alloc)                                                                                   \
    X(mem_free)                                                                                    \
    X(region_register)                                                                             \
    X(region_deregister)                                                                           \
    X(region_suspend)                                                                              \
    X(region_resume)                                                                               \
    X(region_info)                                                                                 \
    X(blob_export)                                                                                 \
    X(blob_describe)                                                                               \
    X(blobs_revoke)                                                                                \
    X(peer_load)                                                                                   \
    X(peer_unload)                                                                                 \
    X(peer_connect)                                                                                \
    X(peer_lookup)                                                                                 \
    X(peer_sync)                                                                                   \
    X(peer_metadata)                                                                               \
    X(peer_region)                                                                                 \
    X(peer_info)                                                                                   \
    X(peer_remove)                                                                                 \
    X(peer_revoke)                                                                                 \
    X(peer_restore)                                                                                \
    X(notify)                                                                                      \
    X(notify_after)                                                                                \
    X(lease_open)                                                                                  \
    X(lease_extend)                                                                                \
    X(lease_revoke)                                                                                \
    X(xfer_prepare)                                                                                \
    X(xfer_post)                                                                                   \
    X(xfer_check)                                                                                  \
    X(xfer_wait)                                                                                   \
    X(xfer_cancel)                                                                                 \
    X(xfer_release)                                                                                \
    X(xfer_info)                                                                                   \
    X(xfer_detach)                                                                                 \
    X(xfer_watch)                                                                                  \
    X(event_next)                                                                                  \
    X(event_free)                                                                                  \
    X(event_requeue)                                                                               \
    X(event_fd)                                                                                    \
    X(event_callback)                                                                              \
    X(mailbox_open)                                                                                \
    X(mailbox_next)                                                                                \
    X(mailbox_close)                                                                               \
    X(counter_read)                                                                                \
    X(counter_wait)                                                                                \
    X(counter_watch)                                                                               \
    X(stream_hold)                                                                                 \
    X(stream_wait_xfer)                                                                            \
    X(stream_wait_counter)                                                                         \
    X(stream_mark)                                                                                 \
    X(mark_wait)                                                                                   \
    X(cue_open)                                                                                    \
    X(cue_post)                                                                                    \
    X(cue_expect)                                                                                  \
    X(cue_release)                                                                                 \
    X(cue_hold)                                                                                    \
    X(cue_wait)                                                                                    \
    X(cue_cancel)                                                                                  \
    X(cue_close)                                                                                   \
    X(team_open)                                                                                   \
    X(team_handle)                                                                                 \
    X(team_arm)                                                                                    \
    X(team_disarm)                                                                                 \
    X(team_info)                                                                                   \
    X(team_close)                                                                                  \
    X(weights_pass)                                                                                \
    X(gpu_alloc)                                                                                   \
    X(gpu_free)

#define HW_DECLARE_CALL(name) __typeof__(*((struct haul_api *)0)->name) hw_call_##name;
HW_CALLS(HW_DECLARE_CALL)

#define HW_XFER_FLAGS (HAUL_XFER_ONE_SIDED | HAUL_XFER_NETWORK | HAUL_XFER_SM_BUDGET)
#define HW_POST_FLAGS (HW_POST_FINISH | HAUL_POST_FENCE | HAUL_POST_EVENT | HW_POST_PRIORITY)

/* Drops the caller's reference to an object, which may be NULL, and returns `status`. */
static inline int hw_done(void *object, int status)
{
    if (object)
        hw_object_put(object);
    return status;
}

/* Sets the error for a required argument that is NULL, and returns HAUL_EINVAL. */
static inline int hw_missing(const char *argument)
{
    return hw_fail(HAUL_EINVAL, "the argument %s is NULL", argument);
}

/*
 * Converts a public timeout to nanoseconds. HAUL_FOREVER and values too large to convert give
 * HW_SLEEP_FOREVER, and other negative ones 0.
 */
static inline int64_t hw_timeout_ns(int64_t timeout_us)
{
    if (timeout_us == HAUL_FOREVER || timeout_us > INT64_MAX / HW_US)
        return HW_SLEEP_FOREVER;
    return timeout_us < 0 ? 0 : timeout_us * HW_US;
}

/*
 * Returns a new reference to the session that a peer handle names. If the handle is stale, it sets
 * the error text for HAUL_ESTALE and returns NULL. Needs no lock.
 */
struct hw_session *hw_get_peer(haul_peer_t peer);

/*
 * Returns HAUL_OK if this agent has loaded the session's peer, and HAUL_ESTATE for an inbound peer,
 * which the public API calls a visitor. Needs no lock.
 */
int hw_check_loaded(const struct hw_session *session);

/*
 * Copies the program's parameter struct, which starts with its size and flags, into ours of `size`
 * bytes. Fields that it lacks become zero, and so do all if `theirs` is NULL. `name` is the
 * struct's tag, by which structs.c knows its released sizes. Returns HAUL_EINVAL for a bad size, an
 * unknown flag or an unknown field that is set.
 */
int hw_read_params(void *ours, size_t size, const void *theirs, uint32_t known_flags,
                   const char *name);

/*
 * Checks the size field of a struct that the program wants filled, and zeroes its other fields.
 * Returns HAUL_EINVAL if it is NULL or the size is bad.
 */
int hw_clear_info(void *theirs, size_t size, const char *name);

/*
 * Copies our struct of `size` bytes into the program's, which has passed hw_clear_info(), as far as
 * that has room. It is the only safe way to write there, since the program's may be shorter.
 */
void hw_give_info(void *theirs, const void *ours, size_t size);

#endif
