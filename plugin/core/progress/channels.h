/* Drives all of a session's channels. Everything here needs the session's lock. */
#ifndef HW_PROGRESS_CHANNELS_H
#define HW_PROGRESS_CHANNELS_H

#include "plugin/core/state/session.h"

/* Does a bounded piece of each channel's work. True if there was any. */
bool hw_channels_step(struct hw_session *session);
/* Has the engines announce new work. Returns for how many nanoseconds no step is needed. */
int64_t hw_channels_arm(struct hw_session *session);
/* Watches deadlines, and gives idle buffers back. True if a channel waits for the peer. */
bool hw_channels_tick(struct hw_session *session, int64_t elapsed_ns);
bool hw_channels_need_ticks(const struct hw_session *session);
/* The link is down: closes each channel without waiting for the peer's HW_FRAME_CONN_CLOSE. */
void hw_channels_close(struct hw_session *session);
/* Before a goodbye: hw_channel_report_finishes() for each. */
void hw_channels_report_finishes(struct hw_session *session);

/* Handles HW_FRAME_CONN. */
void hw_channel_on_message(struct hw_session *session, struct hw_reader *in,
                           const struct nt_frame *frame);
void hw_channel_on_close(struct hw_session *session, struct hw_reader *in);
void hw_channel_on_finishes_done(struct hw_session *session, struct hw_reader *in);

#endif
