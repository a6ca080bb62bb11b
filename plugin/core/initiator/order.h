/* Takes a session's transfers from their post to their end. Everything here needs its lock. */
#ifndef HW_INITIATOR_ORDER_H
#define HW_INITIATOR_ORDER_H

#include "plugin/core/state/session.h"

/*
 * Makes new posts active, and moves transfers on as far as they can go. Only with `may_wait` does
 * it load an engine or register memory. True if it did anything.
 */
bool hw_order_run(struct hw_session *session, bool may_wait);
/* Whether hw_order_run() would do anything. */
bool hw_order_has_work(const struct hw_session *session);
/* Whether a transfer waits for a connection or a key. */
bool hw_order_awaits_route(const struct hw_session *session);
/* The link is down: aborts every transfer, also those that wait for the target's answer. */
void hw_order_on_link_down(struct hw_session *session);
/* Aborts the transfers that use this region of the agent's own. True once none is left. */
bool hw_order_revoke_local(struct hw_session *session, const struct hw_extent *region);
/* Handles HW_FRAME_FINISH_ACK, which answers the oldest transfer that waits for one. */
void hw_order_on_ack(struct hw_session *session, struct hw_reader *in);

#endif
