/*
 * Maps the GPU memory that a blob lists before any transfer needs it, so that the first one waits
 * for no connection, key or mapping. The keys are ordinary ones, which the owner revokes as any
 * other. It is only for a peer on this host, and for an agent that has a progress thread to answer
 * that revocation, and has registered memory on exactly one GPU. No failure is reported or kept.
 */
#ifndef HW_INITIATOR_PREMAP_H
#define HW_INITIATOR_PREMAP_H

#include "plugin/core/state/session.h"

/* Notes a region of a blob that is being loaded. The caller holds the session's lock. */
void hw_premap_add(struct hw_session *session, const struct hw_extent *region);

/* Notes memory that the agent has registered. The caller holds no session's lock. */
void hw_premap_on_register(struct hw_agent *agent, const struct hw_extent *region);

/*
 * Goes on with the regions that were noted. It may open an engine. The caller holds the session's
 * lock. Returns true if it has asked for a key.
 */
bool hw_premap_step(struct hw_session *session);

/* Forgets those regions, when the link has gone down. The caller holds the session's lock. */
void hw_premap_stop(struct hw_session *session);

#endif
