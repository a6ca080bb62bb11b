/* haul_get_api(), the one exported symbol, and the table of functions that it returns. */
#include "config.h"
#include "plugin/abi/calls.h"

static int log_callback(haul_log_fn fn, void *arg)
{
    hw_log_set_callback(fn, arg);
    return HAUL_OK;
}

static const struct haul_api api = {
    .size = sizeof(struct haul_api),
    .version = 1,
    .release = PACKAGE_VERSION,
    .last_error = hw_error,
    .status_name = hw_status_name,
    .log_callback = log_callback,
    .agent_create = hw_call_agent_create,
    .agent_destroy = hw_call_agent_destroy,
    .agent_info = hw_call_agent_info,
    .agent_progress = hw_call_agent_progress,
    .mem_alloc = hw_call_mem_alloc,
    .mem_free = hw_call_mem_free,
    .region_register = hw_call_region_register,
    .region_deregister = hw_call_region_deregister,
    .region_info = hw_call_region_info,
    .blob_export = hw_call_blob_export,
    .blob_describe = hw_call_blob_describe,
    .peer_load = hw_call_peer_load,
    .peer_unload = hw_call_peer_unload,
    .peer_connect = hw_call_peer_connect,
    .peer_lookup = hw_call_peer_lookup,
    .peer_region = hw_call_peer_region,
    .peer_info = hw_call_peer_info,
    .peer_remove = hw_call_peer_remove,
    .peer_revoke = hw_call_peer_revoke,
    .peer_restore = hw_call_peer_restore,
    .xfer_prepare = hw_call_xfer_prepare,
    .xfer_post = hw_call_xfer_post,
    .xfer_check = hw_call_xfer_check,
    .xfer_wait = hw_call_xfer_wait,
    .xfer_cancel = hw_call_xfer_cancel,
    .xfer_release = hw_call_xfer_release,
    .xfer_info = hw_call_xfer_info,
    .notify = hw_call_notify,
    .event_next = hw_call_event_next,
    .event_free = hw_call_event_free,
    .event_fd = hw_call_event_fd,
    .event_callback = hw_call_event_callback,
    .counter_read = hw_call_counter_read,
    .counter_wait = hw_call_counter_wait,
    .stream_wait_xfer = hw_call_stream_wait_xfer,
    .stream_wait_counter = hw_call_stream_wait_counter,
    .describe = hw_call_describe,
    .metrics = hw_call_metrics,
    .metrics_text = hw_call_metrics_text,
    .lease_open = hw_call_lease_open,
    .lease_extend = hw_call_lease_extend,
    .lease_revoke = hw_call_lease_revoke,
    .region_suspend = hw_call_region_suspend,
    .region_resume = hw_call_region_resume,
    .cue_open = hw_call_cue_open,
    .cue_post = hw_call_cue_post,
    .cue_expect = hw_call_cue_expect,
    .cue_release = hw_call_cue_release,
    .cue_hold = hw_call_cue_hold,
    .cue_wait = hw_call_cue_wait,
    .cue_cancel = hw_call_cue_cancel,
    .cue_close = hw_call_cue_close,
    .team_open = hw_call_team_open,
    .team_handle = hw_call_team_handle,
    .team_arm = hw_call_team_arm,
    .team_disarm = hw_call_team_disarm,
    .team_info = hw_call_team_info,
    .team_close = hw_call_team_close,
    .peer_sync = hw_call_peer_sync,
    .peer_metadata = hw_call_peer_metadata,
};

__attribute__((visibility("default"))) const struct haul_api *haul_get_api(uint32_t version)
{
    return version == api.version ? &api : NULL;
}
