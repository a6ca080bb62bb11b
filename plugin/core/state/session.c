/* Makes and frees a session, and sends its frames. */
#include "plugin/core/state/session.h"

#include <stdio.h>

#include "plugin/base/error.h"

_Thread_local const struct hw_session *hw_locked_session;

static void init_queues(struct hw_initiator *initiator)
{
    TAILQ_INIT(&initiator->active);
    TAILQ_INIT(&initiator->runnable);
    TAILQ_INIT(&initiator->unrouted);
    TAILQ_INIT(&initiator->awaiting_gpu);
    TAILQ_INIT(&initiator->awaiting_cue);
    TAILQ_INIT(&initiator->unacked);
    TAILQ_INIT(&initiator->unchecked);
    TAILQ_INIT(&initiator->fenced);
    STAILQ_INIT(&initiator->draining);
}

static void free_session(struct hw_object *object)
{
    struct hw_session *session = (struct hw_session *)object;
    struct hw_agent *agent = session->agent;

    nt_link_close(&session->link);
    if (session->is_initiator) {
        hw_region_table_free(&hw_initiator_of(session)->regions);
        hw_index_free(&hw_initiator_of(session)->draining_by_region);
        hw_index_free(&hw_initiator_of(session)->grants);
        hw_index_free(&hw_initiator_of(session)->proofs);
        for (int i = 0; i < HW_ENGINES; i++)
            free(hw_initiator_of(session)->refusals[i].reason);
    } else {
        hw_index_free(&hw_target_of(session)->exports);
        hw_index_free(&hw_target_of(session)->proved);
        hw_region_ref_put(hw_target_of(session)->recent);
    }
    free(session);
    hw_object_put(&agent->object);
}

int hw_session_new(struct hw_agent *agent, bool is_initiator, uint64_t peer_id, const char *name,
                   struct hw_session **out)
{
    struct hw_session *session = calloc(1, sizeof(*session));

    if (!session)
        return hw_no_memory("a peer");

    int status = hw_object_publish(&session->object, HW_PEER, &agent->object, free_session);

    if (status) {
        free(session);
        return status;
    }
    hw_object_hold(&agent->object);
    session->agent = agent;
    session->is_initiator = is_initiator;
    session->peer_id = peer_id;
    session->public_handle = session->object.handle;
    atomic_init(&session->state, HW_SESSION_LOST);
    snprintf(session->name, sizeof(session->name), "%s", name);
    pthread_mutex_init(&session->lock, NULL);
    nt_link_init(&session->link, &agent->self, session->object.handle);
    if (is_initiator) {
        hw_region_table_init(&hw_initiator_of(session)->regions);
        init_queues(hw_initiator_of(session));
    }
    *out = session;
    return HAUL_OK;
}

void hw_session_reset(struct hw_session *session)
{
    struct hw_initiator *initiator = hw_initiator_of(session);

    HW_ASSERT_LOCKED(session);
    initiator->epoch = 0;
    initiator->deadline_sent_at = 0;
    initiator->proofs_unacked = 0;
    initiator->checks_answered = initiator->checks_sent;
    hw_index_free(&initiator->draining_by_region);
    hw_index_free(&initiator->grants);
    STAILQ_INIT(&initiator->draining);
    initiator->synced = false;
    initiator->synced_id = 0;
    /* A new link subscribes once, and the answer stands for all that were still awaited. */
    initiator->syncs_answered = initiator->syncs_sent - initiator->subscribed;
    initiator->outdated = initiator->subscribed;
    for (int i = 0; i < HW_ENGINES; i++) {
        initiator->refusals[i].until = 0;
        initiator->refusals[i].declined = false;
    }
    session->timed_out = false;
    session->has_notified = false;
    session->unread = 0;
    session->read = 0;
}

/*
 * The only function that changes a session's state, which begins as LOST.
 *
 *   LOST      -> OPEN      the initiator dials, or the target accepts the peer
 *   OPEN      -> OPEN      the target accepts a peer that resumes its TCP link
 *   OPEN      -> STOPPING  the link is down: it failed, or either end left
 *   STOPPING  -> LOST      no transfer, channel or peer can touch memory any more
 *   LOST      -> ENDED     it is a target's, or is `leaving`; it goes off the peer table
 *
 * Four flags go beside the state. Each is set once, and never cleared.
 *
 *   leaving     peer_remove(), agent_destroy() or a first load that failed: it takes no new work,
 *               says goodbye, and so goes through the states above to its end
 *   removing    peer_remove() has begun: the handle outlasts the end, so that a busy call can be
 *               repeated
 *   removed     peer_remove() has succeeded, or it has ended without one: the handle is stale
 *   superseded  a target's, whose initiator now transfers over a newer link: it refuses all access
 */
void hw_session_set_state(struct hw_session *session, enum hw_session_state state)
{
    static const unsigned next[] = {
        [HW_SESSION_LOST] = 1 << HW_SESSION_OPEN | 1 << HW_SESSION_ENDED,
        [HW_SESSION_OPEN] = 1 << HW_SESSION_OPEN | 1 << HW_SESSION_STOPPING,
        [HW_SESSION_STOPPING] = 1 << HW_SESSION_LOST,
        [HW_SESSION_ENDED] = 0,
    };

    HW_ASSERT_LOCKED(session);
    HW_ASSERT(next[session->state] >> state & 1);
    session->state = state;
}

int hw_session_check_open(struct hw_session *session)
{
    struct nt_link *link = &session->link;

    if (session->leaving)
        return hw_fail(HAUL_ESTATE, "peer \"%s\" is being removed", session->name);
    if (nt_link_is_alive(link))
        return HAUL_OK;
    pthread_mutex_lock(&link->lock);
    int status =
        link->status == HAUL_EDENIED || link->status == HAUL_EVERSION ? link->status : HAUL_ELOST;

    hw_set_error("peer \"%s\" is lost: %s", session->name, link->reason);
    pthread_mutex_unlock(&link->lock);
    return status;
}

int hw_session_send(struct hw_session *session, enum hw_frame_type type,
                    const struct hw_writer *head, const struct hw_msg *body)
{
    static const struct hw_msg empty;

    HW_ASSERT_LOCKED(session);
    body = body ? body : &empty;

    struct nt_message message = {.type = (uint8_t)type,
                                 .head = head ? head->data : NULL,
                                 .head_length = head ? head->used : 0,
                                 .body = body->data,
                                 .body_length = body->length,
                                 .fds = body->fds,
                                 .fd_count = body->fd_count};
    int status = nt_link_send(&session->link, &message);

    if (status)
        nt_link_fail(&session->link, status);
    return status;
}
