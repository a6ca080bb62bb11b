/* The program's calls on a peer. */
#include "plugin/core/entry/peer.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/initiator/proofs.h"
#include "plugin/core/progress/step.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/wire/blob.h"

/* Begins a new link, with the session's lock. */
static int dial(struct hw_session *session, const struct nt_contact *contact)
{
    hw_session_reset(session);

    int status = nt_link_dial(&session->link, contact);

    if (status)
        return status;
    hw_session_set_state(session, HW_SESSION_OPEN);
    if (!hw_identity_is_whole(&contact->identity))
        hw_proofs_show(session);
    if (hw_initiator_of(session)->subscribed)
        hw_session_send(session, HW_FRAME_SUBSCRIBE, NULL, NULL);
    return HAUL_OK;
}

static bool has_stopped(void *arg)
{
    struct hw_session *session = arg;

    return session->state != HW_SESSION_STOPPING && session->link.state != NT_DOWN;
}

static int connect_if_lost(struct hw_session *session, const struct nt_contact *contact)
{
    struct hw_agent *agent = session->agent;
    int status = HAUL_OK;

    if (nt_link_is_alive(&session->link)) {
        hw_session_lock(session);
        if (nt_link_add_addresses(&session->link, &contact->addresses))
            hw_session_unlock_and_schedule(session);
        else
            hw_session_unlock(session);
        return HAUL_OK;
    }
    if (!hw_wait(agent, &(struct hw_wait){has_stopped, session, agent->config.busy_ns, session}))
        return hw_fail(HAUL_EBUSY, "the last connection to \"%s\" has not stopped yet",
                       session->name);
    hw_session_lock(session);
    if (session->state == HW_SESSION_LOST && !session->leaving)
        status = dial(session, contact);
    hw_session_unlock_and_schedule(session);
    return status;
}

int hw_peer_finish_load(struct hw_session *session, int status, haul_peer_t *peer)
{
    if (!status)
        *peer = session->object.handle;
    if (hw_peer_table_end_load(session, !status)) {
        char cause[HW_ERROR_SIZE];

        snprintf(cause, sizeof(cause), "%s", hw_error());
        hw_session_leave(session, false);
        hw_peer_table_unshare_handle(session);
        hw_set_error("%s", cause);
    }
    hw_session_put(session);
    return status;
}

int hw_peer_open(struct hw_agent *agent, const void *data, size_t length, struct hw_session **out)
{
    struct hw_session *session;
    struct hw_blob blob;
    int status = hw_blob_parse(data, length, &blob);

    if (!status)
        status = hw_peer_table_begin_load(agent, &blob.contact, &session);
    if (status)
        return status;
    status = hw_proofs_load(session, &blob);
    /* A brief blob, which has no name, has no address to dial either. */
    if (!status && blob.contact.name[0])
        status = connect_if_lost(session, &blob.contact);
    *out = session;
    return status ? hw_peer_finish_load(session, status, NULL) : HAUL_OK;
}

int hw_peer_load(struct hw_agent *agent, const void *blob, size_t length, haul_peer_t *peer)
{
    struct hw_session *session = NULL;
    int status = hw_peer_open(agent, blob, length, &session);

    return status ? status : hw_peer_finish_load(session, HAUL_OK, peer);
}

int hw_peer_unload(struct hw_session *session, const void *data, size_t length)
{
    struct hw_blob blob;
    int status = hw_blob_parse(data, length, &blob);

    if (status)
        return status;
    if (blob.contact.id != session->peer_id)
        return hw_fail(HAUL_EBLOB, "the blob is of another agent (\"%s\") than peer \"%s\"",
                       blob.contact.name, session->name);
    for (uint32_t i = 0; i < blob.region_count; i++) {
        struct hw_region_record record;

        hw_blob_get_region(&blob.regions, &record);
        hw_region_table_remove(&hw_initiator_of(session)->regions, record.extent.id);
    }
    return HAUL_OK;
}

/* What keeps peer_remove() waiting, to go before the peer's name; or NULL. */
static const char *removal_blocker(struct hw_session *session)
{
    const char *what = NULL;

    hw_session_lock(session);
    if (session->state == HW_SESSION_OPEN && hw_notif_any_undelivered(session))
        what = "notifications have yet to reach";
    else if (session->is_initiator ? hw_initiator_touches_memory(session)
                                   : session->state != HW_SESSION_ENDED)
        what = "a transfer has not stopped yet with";
    hw_session_unlock(session);
    return what;
}

static bool can_be_removed(void *session)
{
    return !removal_blocker(session);
}

int hw_peer_remove(struct hw_session *session)
{
    struct hw_agent *agent = session->agent;

    session->removing = true;
    hw_session_leave(session, false);
    hw_peer_table_unshare_handle(session);
    hw_wait(agent,
            &(struct hw_wait){can_be_removed, session, agent->config.busy_ns, session, HW_MS});

    const char *what = removal_blocker(session);

    if (what)
        return hw_fail(HAUL_EBUSY, "%s \"%s\"", what, session->name);
    if (atomic_exchange(&session->dropped, false)) {
        agent->dropping_peers--;
        return hw_fail(HAUL_ELOST, "\"%s\" fell silent before it had all notifications",
                       session->name);
    }
    /* The handle is retired here or at the session's end, whichever comes last. */
    session->removed = true;
    if (session->state == HW_SESSION_ENDED)
        hw_object_retire(&session->object);
    hw_wake(agent);
    return HAUL_OK;
}

void hw_peers_retire(struct hw_agent *agent)
{
    for (struct hw_object *peer = NULL; (peer = hw_object_next(&agent->object, HW_PEER, peer));)
        if (((struct hw_session *)peer)->removing)
            hw_object_retire(peer);
}

void hw_peer_describe(struct hw_session *session, struct haul_peer_info *info)
{
    struct nt_link *link = &session->link;

    info->id = session->peer_id;
    info->flags = session->is_initiator ? 0 : HAUL_PEER_VISITOR;
    if (session->is_initiator)
        info->region_count = (uint32_t)hw_region_table_count(&hw_initiator_of(session)->regions);
    snprintf(info->name, sizeof(info->name), "%s", session->name);

    hw_session_lock(session);
    info->flags |= nt_link_is_local(link) ? HAUL_PEER_SAME_HOST : 0;
    info->state = link->state == NT_UP           ? HAUL_PEER_CONNECTED
                  : link->state == NT_CONNECTING ? HAUL_PEER_CONNECTING
                                                 : HAUL_PEER_LOST;
    if (info->state == HAUL_PEER_LOST)
        snprintf(info->reason, sizeof(info->reason), "%s", link->reason);
    hw_session_unlock(session);
}
