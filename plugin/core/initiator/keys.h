/*
 * The cache of remote keys for direct lanes. The initiator asks the target for each on first use,
 * and keeps it until it is revoked or its channel closes.
 */
#ifndef HW_INITIATOR_KEYS_H
#define HW_INITIATOR_KEYS_H

#include "plugin/core/channel/channel.h"

/*
 * Stores the key for a region on a lane, and asks for it if need be. The caller holds the session's
 * lock. Returns HAUL_PENDING while it is on its way; `*key` is then set too, but not usable. After
 * an error another lane may still do.
 */
int hw_keys_get(struct hw_lane_queue *lane_queue, const struct hw_extent *region, int64_t posted_at,
                struct hw_key **key);

/*
 * Asks for a key that no transfer needs yet. If that fails, the first that does asks again. The
 * caller holds the session's lock. Returns false if it was asked for before, or there is no memory.
 */
bool hw_keys_ask_early(struct hw_lane_queue *lane_queue, const struct hw_extent *region);

/* Returns whether the key for that region is on its way. The caller holds the session's lock. */
bool hw_keys_is_pending(const struct hw_lane_queue *lane_queue, uint64_t id);

/*
 * Parks a transfer until that pending key is usable, refused or closed. The caller holds the
 * session's lock.
 */
void hw_keys_await(struct hw_key *key, struct hw_xfer *xfer);

/*
 * Closes the keys for a region, or for HW_ALL_REGIONS. No active transfer may name it. The caller
 * holds the session's lock.
 */
void hw_keys_drop(struct hw_session *session, uint64_t id);

/*
 * Closes all of a channel's keys. No route may point at them. The caller holds the session's lock.
 */
void hw_keys_free(struct hw_channel *channel);

/* Returns whether the engine is still making a key usable. The caller holds the session's lock. */
static inline bool hw_keys_importing(const struct hw_channel *channel)
{
    return channel->importing > 0;
}

/*
 * Handles HW_FRAME_KEY: has the lane import the key, or records the refusal. The caller holds the
 * session's lock.
 */
void hw_keys_on_frame(struct hw_session *session, struct hw_reader *in,
                      const struct nt_frame *frame);

#endif
