/*
 * The state machine that takes a session's transfers from their post to their end, in the phases of
 * enum hw_phase.
 */
#ifndef HW_INITIATOR_ORDER_H
#define HW_INITIATOR_ORDER_H

#include "plugin/core/state/session.h"

/*
 * Makes new posts active, and moves transfers on as far as they can go. Only with `may_wait` does
 * it load an engine or register memory. The caller holds the session's lock. Returns true if it did
 * anything.
 */
bool hw_order_run(struct hw_session *session, bool may_wait);

/* Returns whether hw_order_run() would do anything. The caller holds the session's lock. */
bool hw_order_has_work(const struct hw_session *session);

/*
 * Returns whether a transfer waits for a connection or a key. The caller holds the session's lock.
 */
bool hw_order_awaits_route(const struct hw_session *session);

/*
 * Aborts every transfer and team access, also the transfers that wait for the target's answer. The
 * caller holds the session's lock.
 */
void hw_order_on_link_down(struct hw_session *session);

/*
 * Makes one try of the revocation of one of the agent's own regions: aborts the transfers and team
 * accesses that use it. The caller holds the session's lock. Returns true once none is left.
 */
bool hw_order_revoke_local(struct hw_session *session, const struct hw_extent *region);

/*
 * Handles HW_FRAME_FINISH_ACK, which answers the oldest transfer that waits for one. The caller
 * holds the session's lock.
 */
void hw_order_on_ack(struct hw_session *session, struct hw_reader *in);

#endif
