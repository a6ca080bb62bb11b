/*
 * The functions in the table. Each checks its arguments, turns handles into references, and calls
 * core. haulway.h describes them.
 */
#ifndef HW_CALLS_H
#define HW_CALLS_H

#include "plugin/base/error.h"
#include "plugin/core/state/session.h"

#define HW_CALL(name) __typeof__(*((struct haul_api *)0)->name) hw_call_##name

HW_CALL(agent_create);
HW_CALL(agent_destroy);
HW_CALL(agent_info);
HW_CALL(agent_progress);
HW_CALL(describe);
HW_CALL(metrics);
HW_CALL(metrics_text);

HW_CALL(mem_alloc);
HW_CALL(mem_free);
HW_CALL(region_register);
HW_CALL(region_deregister);
HW_CALL(region_suspend);
HW_CALL(region_resume);
HW_CALL(region_info);
HW_CALL(blob_export);
HW_CALL(blob_describe);
HW_CALL(blobs_revoke);

HW_CALL(peer_load);
HW_CALL(peer_unload);
HW_CALL(peer_connect);
HW_CALL(peer_lookup);
HW_CALL(peer_sync);
HW_CALL(peer_metadata);
HW_CALL(peer_region);
HW_CALL(peer_info);
HW_CALL(peer_remove);
HW_CALL(peer_revoke);
HW_CALL(peer_restore);
HW_CALL(notify);
HW_CALL(notify_after);

HW_CALL(lease_open);
HW_CALL(lease_extend);
HW_CALL(lease_revoke);

HW_CALL(xfer_prepare);
HW_CALL(xfer_post);
HW_CALL(xfer_check);
HW_CALL(xfer_wait);
HW_CALL(xfer_cancel);
HW_CALL(xfer_release);
HW_CALL(xfer_info);
HW_CALL(xfer_detach);
HW_CALL(xfer_watch);

HW_CALL(event_next);
HW_CALL(event_free);
HW_CALL(event_requeue);
HW_CALL(event_fd);
HW_CALL(event_callback);
HW_CALL(mailbox_open);
HW_CALL(mailbox_next);
HW_CALL(mailbox_close);
HW_CALL(counter_read);
HW_CALL(counter_wait);
HW_CALL(counter_watch);

HW_CALL(stream_hold);
HW_CALL(stream_wait_xfer);
HW_CALL(stream_wait_counter);
HW_CALL(stream_mark);
HW_CALL(mark_wait);

HW_CALL(cue_open);
HW_CALL(cue_post);
HW_CALL(cue_expect);
HW_CALL(cue_release);
HW_CALL(cue_hold);
HW_CALL(cue_wait);
HW_CALL(cue_cancel);
HW_CALL(cue_close);

HW_CALL(team_open);
HW_CALL(team_handle);
HW_CALL(team_arm);
HW_CALL(team_disarm);
HW_CALL(team_info);
HW_CALL(team_close);

HW_CALL(weights_pass);
HW_CALL(gpu_alloc);
HW_CALL(gpu_free);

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
