/*
 * Which of a session's transfers name a region, so that revoking one region does not cost a look at
 * every transfer. A post only puts its transfer on a list. The index is filled in from that list
 * when somebody asks, so a program that revokes nothing never pays for it.
 */
#ifndef HW_INITIATOR_USES_H
#define HW_INITIATOR_USES_H

#include "plugin/core/initiator/xfer.h"

/*
 * Records a posted transfer. From now on the searches find it, whether it is active or not. The
 * caller holds the session's lock.
 */
void hw_uses_add(struct hw_xfer *xfer);

/*
 * Forgets a transfer, before it is released or its signal's region changes. The caller holds the
 * session's lock.
 */
void hw_uses_remove(struct hw_xfer *xfer);

/* What a search calls for each part that it finds. */
typedef void (*hw_use_fn)(struct hw_part *part, void *arg);

/*
 * Calls `fn` for each part that names the agent's own region with that id. The caller holds the
 * session's lock.
 */
void hw_uses_of_local(struct hw_session *session, uint64_t id, hw_use_fn fn, void *arg);

/*
 * Calls `fn` for each part that names the peer's region with that id. The caller holds the
 * session's lock.
 */
void hw_uses_of_remote(struct hw_session *session, uint64_t id, hw_use_fn fn, void *arg);

/*
 * Aborts the active transfers that reach the peer's region `id`, or with HW_ALL_REGIONS all, unless
 * they were posted after the time `posted_by`. The reason is hw_error(). The caller holds the
 * session's lock.
 */
void hw_uses_abort(struct hw_session *session, uint64_t id, int64_t posted_by, int status);

/*
 * Returns whether an active transfer reaches the peer's region `id`, or with HW_ALL_REGIONS any.
 * The caller holds the session's lock.
 */
bool hw_uses_any_active(struct hw_session *session, uint64_t id);

#endif
