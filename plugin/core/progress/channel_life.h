/*
 * A channel's life after it has opened: its messages, and its closing. Everything here needs the
 * session's lock.
 */
#ifndef HW_PROGRESS_CHANNEL_LIFE_H
#define HW_PROGRESS_CHANNEL_LIFE_H

#include "plugin/core/channel/channel.h"

/*
 * These handle HW_FRAME_CONN and HW_FRAME_CONN_CLOSE. The first message opens the target's channel.
 */
void hw_channel_on_message(struct hw_session *session, struct hw_reader *in,
                           const struct nt_frame *frame);
void hw_channel_on_close(struct hw_session *session, struct hw_reader *in);
/*
 * Goes on with a channel that closes, and frees it once both ends have stopped. True if it moved.
 */
bool hw_channel_close(struct hw_channel *channel);
/*
 * Target, before it closes or leaves: says over the link which finishes it has carried out. Their
 * answers may be lost with a pipe, and a transfer that was announced must not seem to have failed.
 */
void hw_channel_report_finishes(struct hw_channel *channel);
void hw_channel_on_finishes_done(struct hw_session *session, struct hw_reader *in);

#endif
