/* The table's calls on teams. */
#include "plugin/abi/calls.h"
#include "plugin/core/team/team.h"

int hw_call_team_open(haul_agent_t handle, const struct haul_team_params *given, haul_team_t *team)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct haul_team_params params;
    int status = agent ? HAUL_OK : HAUL_ESTALE;

    if (!status && (!given || !team))
        status = hw_missing(given ? "team" : "params");
    if (!status)
        status = hw_read_params(&params, sizeof(params), given, HW_XFER_FLAGS | HAUL_TEAM_HOST,
                                "haul_team_params");
    if (!status && params.sm_budget && !(params.flags & HAUL_XFER_SM_BUDGET))
        status = hw_fail(HAUL_EINVAL, "sm_budget is given, but HAUL_XFER_SM_BUDGET is not set");
    return hw_done(agent, status ? status : hw_team_open(agent, &params, team));
}

int hw_call_team_handle(haul_team_t handle, uint32_t layout, struct haul_device_team *out)
{
    struct hw_team *team = hw_object_get(handle, HW_TEAM);

    if (!team || !out)
        return hw_done(team, team ? hw_missing("handle") : HAUL_ESTALE);
    if (layout != HAUL_TEAM_LAYOUT)
        return hw_done(team,
                       hw_fail(HAUL_EVERSION, "the kernels have layout %u, and this release %u",
                               layout, HAUL_TEAM_LAYOUT));
    *out = team->handle;
    return hw_done(team, HAUL_OK);
}

int hw_call_team_arm(haul_team_t handle)
{
    struct hw_team *team = hw_object_get(handle, HW_TEAM);

    return hw_done(team, team ? hw_team_arm(team) : HAUL_ESTALE);
}

int hw_call_team_disarm(haul_team_t handle, int64_t timeout_us)
{
    struct hw_team *team = hw_object_get(handle, HW_TEAM);

    return hw_done(team, team ? hw_team_disarm(team, hw_timeout_ns(timeout_us)) : HAUL_ESTALE);
}

int hw_call_team_info(haul_team_t handle, uint32_t peer, uint32_t span, struct haul_team_info *info)
{
    struct hw_team *team = hw_object_get(handle, HW_TEAM);
    struct haul_team_info ours = {0};
    int status = team ? hw_clear_info(info, sizeof(*info), "haul_team_info") : HAUL_ESTALE;

    if (!status)
        status = hw_team_describe(team, peer, span, &ours);
    if (!status)
        hw_give_info(info, &ours, sizeof(ours));
    return hw_done(team, status);
}

int hw_call_team_close(haul_team_t handle)
{
    struct hw_team *team = hw_object_get(handle, HW_TEAM);

    return hw_done(team, team ? hw_team_close(team) : HAUL_ESTALE);
}
