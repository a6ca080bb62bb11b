/* Makes a channel, and has its engine begin the connection. */
#include "plugin/core/channel/open.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/stage.h"

void hw_channel_free_stages(struct hw_channel *channel)
{
    for (unsigned i = 0; i < HW_MAX_LANES; i++)
        hw_stage_free(channel->lane_queues[i].stage);
}

int hw_channel_open(struct hw_session *session, int engine)
{
    struct hw_engine_slot *slot = &session->agent->engines[engine];
    int status = hw_engine_open(slot);

    HW_ASSERT_LOCKED(session);
    if (status)
        return status;
    if (slot->engine.ops->same_host_only && !nt_link_is_local(&session->link))
        return hw_fail(HAUL_ENOPATH, "the peer is not on this host");

    struct hw_channel *channel = calloc(1, sizeof(*channel));

    if (!channel)
        return hw_no_memory("a connection");
    channel->conn = (struct hw_conn){.engine = &slot->engine,
                                     .initiator = session->is_initiator,
                                     .same_host = nt_link_is_local(&session->link),
                                     .same_user = session->link.same_user,
                                     .peer_pid = session->link.peer_pid,
                                     .peer_id = session->peer_id};
    channel->session = session;
    channel->engine = engine;
    TAILQ_INIT(&channel->inflights);
    TAILQ_INIT(&channel->spare_inflights);
    status = slot->engine.ops->conn_open(&channel->conn);
    if (!status) {
        session->channels[engine] = channel;
        return HAUL_OK;
    }
    if (channel->sent_message && session->is_initiator)
        nt_link_fail(&session->link, status); /* the target has a half that nobody would close */
    hw_channel_free_stages(channel);
    free(channel);
    return status;
}
