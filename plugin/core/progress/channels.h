/* Drives all of a session's channels. */
#ifndef HW_PROGRESS_CHANNELS_H
#define HW_PROGRESS_CHANNELS_H

#include "plugin/core/state/session.h"

/*
 * Does a bounded piece of each channel's work. The caller holds the session's lock. Returns true if
 * there was any.
 */
bool hw_channels_step(struct hw_session *session);

/*
 * Has the engines announce new work through their descriptors. The caller holds the session's lock.
 * Returns for how many nanoseconds no step is needed.
 */
int64_t hw_channels_arm(struct hw_session *session);

/*
 * Fails the channels that have stalled, and gives idle ones' buffers back. The caller holds the
 * session's lock. Returns true if a channel waits for the peer.
 */
bool hw_channels_tick(struct hw_session *session, int64_t elapsed_ns);

/*
 * Returns whether a channel is busy, or has buffers to give back. The caller holds the session's
 * lock.
 */
bool hw_channels_need_ticks(const struct hw_session *session);

/*
 * Closes each channel without waiting for the peer's HW_FRAME_CONN_CLOSE, since the link is down.
 * The caller holds the session's lock.
 */
void hw_channels_close(struct hw_session *session);

/*
 * At a target that is about to leave: sends HW_FRAME_FINISHES_DONE for each pipe, since answers in
 * the pipes may be lost. The caller holds the session's lock.
 */
void hw_channels_report_finishes(struct hw_session *session);

/*
 * Handles HW_FRAME_CONN: passes the message to its engine. The initiator's first one opens the
 * target's channel. The caller holds the session's lock.
 */
void hw_channel_on_message(struct hw_session *session, struct hw_reader *in,
                           const struct nt_frame *frame);

/*
 * Handles HW_FRAME_CONN_CLOSE: the peer's side of that channel has stopped, so ours closes too. The
 * caller holds the session's lock.
 */
void hw_channel_on_close(struct hw_session *session, struct hw_reader *in);

/*
 * Handles HW_FRAME_FINISHES_DONE: the transfers that it lists have succeeded, even if their answers
 * never come. The caller holds the session's lock.
 */
void hw_channel_on_finishes_done(struct hw_session *session, struct hw_reader *in);

#endif
