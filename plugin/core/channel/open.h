/* Opens a channel, at either end of a session. */
#ifndef HW_CHANNEL_OPEN_H
#define HW_CHANNEL_OPEN_H

#include "plugin/core/channel/channel.h"

/*
 * Puts a new channel in `session->channels`, and has its engine begin to connect. It may load the
 * engine, and so take long. The caller holds the session's lock. Returns HAUL_OK or an error.
 */
int hw_channel_open(struct hw_session *session, int engine);

/*
 * Frees the staging of the channel's pipes, which must have stopped. The caller holds the session's
 * lock.
 */
void hw_channel_free_stages(struct hw_channel *channel);

#endif
