/* Hands a data connection to the engine's connection that it belongs to. */
#include "plugin/core/progress/admit_data.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/channel.h"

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

    while ((session = hw_peer_table_next_of(agent, request->hello.agent_id, &cursor))) {
        hw_session_lock(session);

        bool found = !session->is_initiator && session->link.id == request->hello.link_id;
        int status = found ? hand_over(session, request) : HAUL_OK;

        hw_session_unlock(session);
        hw_session_put(session);
        if (found)
            return status;
    }
    return hw_fail(HAUL_ELOST, "it had given us up for lost");
}
