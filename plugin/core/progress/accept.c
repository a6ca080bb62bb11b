/*
 * Gives an incoming connection to its session or its engine, or answers it with the agent's blob.
 */
#include "plugin/core/progress/accept.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/channel.h"
#include "plugin/core/state/stale_rkeys.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/target/revoke.h"

static int hand_over(struct hw_session *session, struct nt_conn_request *request)
{
    int engine = hw_engine_index(request->hello.engine);
    struct hw_channel *channel = engine < 0 ? NULL : session->channels[engine];

    if (!channel || channel->state > HW_CHANNEL_READY || !hw_engine_list[engine]->conn_accept)
        return hw_fail(HAUL_ESTATE, "that engine expects no data connection");
    hw_conn_wake(&channel->conn);
    return hw_engine_list[engine]->conn_accept(&channel->conn, request);
}

int hw_accept_data(struct hw_agent *agent, struct nt_conn_request *request)
{
    struct hw_session *session;
    uint64_t cursor = 0;

    while ((session = hw_peer_table_next(agent, request->hello.agent_id, &cursor))) {
        hw_session_lock(session);

        bool found = !session->is_initiator && session->peer_id == request->hello.agent_id &&
                     session->link.id == request->hello.link_id;
        int status = found ? hand_over(session, request) : HAUL_OK;

        hw_session_unlock(session);
        hw_session_put(session);
        if (found)
            return status;
    }
    return hw_fail(HAUL_ELOST, "it had given us up for lost");
}

static int send_blob(struct hw_agent *agent, struct nt_conn_request *request)
{
    uint8_t blob[NT_HANDSHAKE_MSG_SIZE * 3 / 4];
    size_t length = sizeof(blob);
    int status = hw_agent_write_blob(agent, 0, NULL, 0, blob, &length);

    return status ? status : nt_conn_request_send_blob(request, blob, length);
}

int hw_accept(struct nt_conn_request *request, void *arg)
{
    struct hw_agent *agent = arg;
    struct hw_session *session;

    /* A link that resumes may still have notifications to take away. */
    if (agent->closing && request->hello.purpose != NT_RESUME)
        return hw_fail(HAUL_ELOST, "it is shutting down");
    if (request->hello.purpose == NT_RENDEZVOUS)
        return send_blob(agent, request);
    if (request->hello.purpose == NT_DATA)
        return hw_accept_data(agent, request);

    pthread_mutex_lock(&agent->peer_table.lock);
    int status = hw_peer_table_get_inbound(agent, request, &session);

    pthread_mutex_unlock(&agent->peer_table.lock);
    if (status)
        return status;

    hw_session_lock(session);
    status = session->state == HW_SESSION_ENDED ? hw_fail(HAUL_ELOST, "it had given us up for lost")
                                                : nt_link_accept(&session->link, request);
    if (!status) {
        hw_session_set_state(session, HW_SESSION_OPEN);
        hw_revoke_on_accept(session);
        if (request->hello.purpose == NT_OPEN)
            hw_stale_rkeys_forget(agent, session->peer_id);
    }
    hw_session_unlock_and_schedule(session);
    hw_session_put(session);
    return status;
}
