/* The table's calls on an agent as a whole. */
#include "plugin/abi/calls.h"
#include "plugin/core/entry/lifecycle.h"
#include "plugin/core/entry/notify.h"
#include "plugin/core/entry/report.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/team/team.h"

int hw_call_agent_create(const struct haul_agent_params *given, haul_agent_t *handle)
{
    struct haul_agent_params params;
    struct hw_agent *agent;
    int status =
        hw_read_params(&params, sizeof(params), given,
                       HAUL_AGENT_PEER_EVENTS | HAUL_AGENT_FAILURE_EVENTS, "haul_agent_params");

    if (status)
        return status;
    if (!handle || (params.option_count && !params.options))
        return hw_missing(handle ? "options" : "agent");
    status = hw_agent_create(&params, &agent);
    if (status)
        return status;
    *handle = agent->object.handle;
    return hw_done(agent, HAUL_OK);
}

int hw_call_agent_destroy(haul_agent_t handle)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    int status = agent ? hw_notify_flush(agent, &agent->delayed.count) : HAUL_ESTALE;

    return hw_done(agent, status ? status : hw_agent_destroy(agent, hw_teams_close));
}

int hw_call_agent_info(haul_agent_t handle, struct haul_agent_info *info)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    int status = agent ? hw_clear_info(info, sizeof(*info), "haul_agent_info") : HAUL_ESTALE;

    if (!status) {
        struct haul_agent_info ours = {.listen_port = agent->listen_port,
                                       .id = agent->self.contact.id};

        memcpy(ours.name, agent->self.contact.name, sizeof(ours.name));
        hw_give_info(info, &ours, sizeof(ours));
    }
    return hw_done(agent, status);
}

int hw_call_agent_progress(haul_agent_t handle)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (agent)
        hw_poll(agent, NULL);
    return hw_done(agent, agent ? HAUL_OK : HAUL_ESTALE);
}

int hw_call_describe(haul_agent_t handle, haul_fact_fn fn, void *arg)
{
    struct hw_agent *agent = handle ? hw_object_get(handle, HW_AGENT) : NULL;

    if (handle && !agent)
        return HAUL_ESTALE;
    return hw_done(agent, fn ? hw_describe(agent, &(struct hw_facts){fn, arg}) : hw_missing("fn"));
}

int hw_call_metrics(haul_agent_t handle, haul_metric_fn fn, void *arg)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    return hw_done(agent, fn ? hw_metrics(agent, fn, arg) : hw_missing("fn"));
}

int hw_call_metrics_text(haul_agent_t handle, char *buffer, size_t *length)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    return hw_done(agent, length ? hw_metrics_text(agent, buffer, length) : hw_missing("length"));
}
