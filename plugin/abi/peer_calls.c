/* The table's calls on peers. */
#include <inttypes.h>

#include "plugin/abi/calls.h"
#include "plugin/core/entry/lookup.h"
#include "plugin/core/entry/notify.h"
#include "plugin/core/entry/peer.h"
#include "plugin/core/entry/revoke.h"
#include "plugin/core/progress/wait.h"

/*
 * A removed session keeps its handle while it says goodbye, but the program may no longer use it.
 */
struct hw_session *hw_get_peer(haul_peer_t peer)
{
    struct hw_session *session = hw_object_get(peer, HW_PEER);

    if (!session || !session->removed)
        return session;
    hw_session_put(session);
    hw_set_error("the peer handle %#" PRIx64 " is stale", peer);
    return NULL;
}

int hw_check_loaded(const struct hw_session *session)
{
    if (session->is_initiator)
        return HAUL_OK;
    return hw_fail(HAUL_ESTATE, "\"%s\" is a visitor: load its blob, or connect to it, first",
                   session->name);
}

int hw_call_peer_load(haul_agent_t handle, const void *blob, size_t length, haul_peer_t *peer)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    if (!blob || !peer)
        return hw_done(agent, hw_missing(blob ? "peer" : "blob"));
    return hw_done(agent, hw_peer_load(agent, blob, length, peer));
}

int hw_call_peer_connect(haul_agent_t handle, const char *address, int64_t timeout_us,
                         haul_peer_t *peer)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    if (!address || !peer)
        return hw_done(agent, hw_missing(address ? "peer" : "address"));
    return hw_done(agent, hw_peer_connect(agent, address, hw_timeout_ns(timeout_us), peer));
}

int hw_call_peer_unload(haul_peer_t peer, const void *blob, size_t length)
{
    struct hw_session *session = hw_get_peer(peer);
    int status = session ? hw_check_loaded(session) : HAUL_ESTALE;

    if (!status)
        status = blob ? hw_peer_unload(session, blob, length) : hw_missing("blob");
    return hw_done(session, status);
}

int hw_call_peer_lookup(haul_peer_t peer, const char *name, int64_t timeout_us,
                        struct haul_region_info *info)
{
    struct hw_session *session = hw_get_peer(peer);
    int status = session ? hw_check_loaded(session) : HAUL_ESTALE;

    if (!status)
        status = name ? hw_clear_info(info, sizeof(*info), "haul_region_info") : hw_missing("name");
    if (!status) {
        struct haul_region_info ours = {0};

        status = hw_lookup_region(session, name, hw_timeout_ns(timeout_us), &ours);
        hw_give_info(info, &ours, sizeof(ours));
    }
    return hw_done(session, status);
}

int hw_call_peer_sync(haul_peer_t peer, uint64_t *request, int64_t timeout_us)
{
    struct hw_session *session = hw_get_peer(peer);
    int status = session ? hw_check_loaded(session) : HAUL_ESTALE;

    if (!status)
        status = request ? hw_lookup_refresh(session, request, hw_timeout_ns(timeout_us))
                         : hw_missing("request");
    return hw_done(session, status);
}

int hw_call_peer_metadata(haul_peer_t peer, uint64_t region_id, void *buffer, size_t *length)
{
    struct hw_session *session = hw_get_peer(peer);
    int status = session ? hw_check_loaded(session) : HAUL_ESTALE;

    if (!status)
        status =
            length ? hw_lookup_metadata(session, region_id, buffer, length) : hw_missing("length");
    return hw_done(session, status);
}

int hw_call_peer_region(haul_peer_t peer, size_t index, struct haul_region_info *info)
{
    struct hw_session *session = hw_get_peer(peer);
    int status = session ? hw_clear_info(info, sizeof(*info), "haul_region_info") : HAUL_ESTALE;

    if (status)
        return hw_done(session, status);

    struct hw_region_ref *ref =
        session->is_initiator
            ? hw_region_table_by_position(&hw_initiator_of(session)->regions, index)
            : NULL;
    struct haul_region_info ours = {0};

    if (ref)
        hw_region_ref_describe(ref, &ours);
    else
        status = hw_fail(HAUL_ENOTFOUND, "peer \"%s\" has no region %zu", session->name, index);
    hw_give_info(info, &ours, sizeof(ours));
    hw_region_ref_put(ref);
    return hw_done(session, status);
}

int hw_call_peer_info(haul_peer_t peer, struct haul_peer_info *info)
{
    struct hw_session *session = hw_get_peer(peer);
    int status = session ? hw_clear_info(info, sizeof(*info), "haul_peer_info") : HAUL_ESTALE;

    if (!status) {
        struct haul_peer_info ours = {0};

        hw_poll(session->agent, NULL);
        hw_poll(session->agent, session); /* a pass may be left to another thread */
        hw_peer_describe(session, &ours);
        hw_give_info(info, &ours, sizeof(ours));
    }
    return hw_done(session, status);
}

int hw_call_peer_remove(haul_peer_t peer)
{
    struct hw_session *session = hw_get_peer(peer);
    int status = session ? hw_notify_flush(session->agent, &session->delayed) : HAUL_ESTALE;

    return hw_done(session, status ? status : hw_peer_remove(session));
}

/* A handle has the same C type as an id. Passed by mistake, it would silently shut out nobody. */
static int check_peer_id(uint64_t peer_id)
{
    struct hw_session *session = hw_object_find(peer_id, HW_PEER);

    if (session)
        hw_session_put(session);
    if (session || !peer_id)
        return hw_fail(HAUL_EINVAL, "peer_id is %s: take it from peer_info() or an event",
                       session ? "a handle" : "0");
    return HAUL_OK;
}

int hw_call_peer_revoke(haul_agent_t handle, uint64_t peer_id)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    int status = agent ? check_peer_id(peer_id) : HAUL_ESTALE;

    return hw_done(agent, status ? status : hw_revoke_peer(agent, peer_id));
}

int hw_call_peer_restore(haul_agent_t handle, uint64_t peer_id)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    int status = agent ? check_peer_id(peer_id) : HAUL_ESTALE;

    return hw_done(agent, status ? status : hw_restore_peer(agent, peer_id));
}

int hw_call_notify_after(haul_peer_t peer, const void *message, size_t length,
                         const haul_mark_t *marks, size_t mark_count)
{
    struct hw_session *session = hw_get_peer(peer);
    int status = session ? hw_notify_check(message, length) : HAUL_ESTALE;

    if (!status)
        status = hw_notify_send(session, message, length, marks, mark_count);
    return hw_done(session, status);
}

int hw_call_notify(haul_peer_t peer, const void *message, size_t length)
{
    return hw_call_notify_after(peer, message, length, NULL, 0);
}
