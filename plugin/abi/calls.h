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

#define HW_XFER_FLAGS (HAUL_XFER_ONE_SIDED | HAUL_XFER_NETWORK | HAUL_XFER_SM_BUDGET)
#define HW_POST_FLAGS (HW_POST_FINISH | HAUL_POST_FENCE | HAUL_POST_EVENT | HW_POST_PRIORITY)

/* Drops a reference to any object, which may be NULL, and passes `status` on. */
static inline int hw_done(void *object, int status)
{
    if (object)
        hw_object_put(object);
    return status;
}

static inline int hw_missing(const char *argument)
{
    return hw_fail(HAUL_EINVAL, "the argument %s is NULL", argument);
}

static inline int64_t hw_timeout_ns(int64_t timeout_us)
{
    if (timeout_us == HAUL_FOREVER || timeout_us > INT64_MAX / HW_US)
        return HW_SLEEP_FOREVER;
    return timeout_us < 0 ? 0 : timeout_us * HW_US;
}

/* A reference to the session that the handle names, or NULL with the message for HAUL_ESTALE. */
struct hw_session *hw_get_peer(haul_peer_t peer);
/*
 * Fails with HAUL_ESTATE if the handle is that of an inbound peer: a peer that this agent has not
 * loaded.
 */
int hw_check_loaded(const struct hw_session *session);

/*
 * Copies a struct that starts with its size and flags into ours of `size` bytes; NULL gives zeros.
 * `name` is the struct's tag, by which structs.c knows its released sizes.
 */
int hw_read_params(void *ours, size_t size, const void *theirs, uint32_t known_flags,
                   const char *name);
/* Checks the size of a struct that the program wants filled, and zeroes the rest of it. */
int hw_clear_info(void *theirs, size_t size, const char *name);
/* Fills such a struct from ours, as far as it reaches. Nothing else may write to it. */
void hw_give_info(void *theirs, const void *ours, size_t size);

#endif
