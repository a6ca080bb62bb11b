/* The program's calls on a cue. */
#ifndef HW_ENTRY_CUE_H
#define HW_ENTRY_CUE_H

#include "plugin/core/initiator/xfer.h"
#include "plugin/core/state/cue.h"

int hw_cue_open(struct hw_agent *agent, const struct haul_cue_params *params, haul_cue_t *handle);
int hw_cue_post(struct hw_cue *cue, void *stream, struct hw_xfer *xfer,
                const struct haul_post_params *params);
/* `session` may be NULL. */
int hw_cue_expect(struct hw_cue *cue, void *stream, struct hw_session *session, const void *counter,
                  uint64_t base);
/* Has the stream release the first `layers`, or with `hold` wait for them. */
int hw_cue_launch(struct hw_cue *cue, void *stream, uint32_t layers, bool hold);
int hw_cue_wait(struct hw_cue *cue, int64_t timeout_ns);
int hw_cue_cancel(struct hw_cue *cue);
int hw_cue_close(struct hw_cue *cue);
/* Closes those that the program has not, once the agent takes no new ones. */
int hw_cues_close(struct hw_agent *agent);

#endif
