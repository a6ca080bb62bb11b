# The names of haulway.h that the binding uses. Sizes, offsets and values come from the header.
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cdef extern from "haulway.h" nogil:
    enum:
        HAUL_ABI_VERSION, HAUL_OK, HAUL_PENDING, HAUL_ESTALE, HAUL_ESPACE, HAUL_ENOTFOUND
        HAUL_ELOST, HAUL_ESTATE, HAUL_MAX_DIMS, HAUL_WRITE, HAUL_READ
        HAUL_AGENT_PEER_EVENTS, HAUL_AGENT_FAILURE_EVENTS, HAUL_MEMORY_HOST, HAUL_MEMORY_CUDA
        HAUL_REGION_READ_ONLY, HAUL_REGION_PUBLISHED, HAUL_REGION_PINNED, HAUL_BLOB_SELECT
        HAUL_PEER_VISITOR, HAUL_PEER_SAME_HOST, HAUL_PEER_CONNECTING, HAUL_PEER_CONNECTED
        HAUL_XFER_ONE_SIDED, HAUL_XFER_NETWORK, HAUL_XFER_SM_BUDGET
        HAUL_POST_NOTIFY, HAUL_POST_FENCE, HAUL_POST_SIGNAL_ADD, HAUL_POST_SIGNAL_SET
        HAUL_POST_EVENT, HAUL_POST_URGENT, HAUL_POST_BACKGROUND
        HAUL_HOLD_DEVICE, HAUL_TEAM_HOST, HAUL_TEAM_DIRECT, HAUL_EVENT_STREAM_FAILED
        HAUL_ENCRYPTION_ON, HAUL_ENCRYPTION_OFF, HAUL_ENCRYPTION_LOCAL
    const uint32_t HAUL_SM_UNLIMITED

    struct haul_option:
        const char *key
        const char *value
    struct haul_agent_params:
        uint32_t size, flags
        const char *name
        const haul_option *options
        size_t option_count
    struct haul_agent_info:
        uint32_t size, listen_port
        uint64_t id
        char *name
    struct haul_region_params:
        uint32_t size, flags, memory
        void *address
        uint64_t length
        const char *name
        const void *metadata
        size_t metadata_length
    struct haul_region_info:
        uint32_t size, flags
        uint64_t id, address, length, metadata_length
        int32_t device
        char *name
    struct haul_blob_params:
        uint32_t size, flags
        const uint64_t *regions
        size_t region_count
    struct haul_peer_info:
        uint32_t size, flags, state
        uint64_t id
        char *name
        char *reason
    struct haul_block:
        pass
    struct haul_pages:
        const uint64_t *bases
        const uint32_t *pages
        uint64_t page_count, stride
    struct haul_dim:
        uint64_t count, local_stride, remote_stride
    struct haul_group:
        uint64_t layer_count, block_length, dim_count
        haul_pages local, remote
        haul_dim *dims
    struct haul_xfer_params:
        uint32_t size, flags, op, sm_budget
        const haul_block *blocks
        uint64_t block_count, layer_count, block_length, group_count
        haul_pages local, remote
        const haul_group *groups
        const uint64_t *local_regions
        const uint64_t *remote_regions
    struct haul_post_params:
        uint32_t size, flags
        const void *message
        size_t message_length, mark_count
        uint64_t signal_address, signal_value, signal_region, user_data, lease
        void *cuda_event
        const uint64_t *marks
    struct haul_xfer_info:
        uint32_t size, encryption
        uint64_t bytes, segments, duration_ns
        char *path
        char *why
    struct haul_lease_params:
        uint32_t size
        uint64_t id
        int64_t duration_us
    struct haul_cue_params:
        uint32_t size, layer_count
        int32_t *status
        int64_t timeout_us
    struct haul_span:
        pass
    struct haul_team_params:
        uint32_t size, flags, queue_depth, sm_budget
        const uint64_t *peers
        const haul_span *locals
        const haul_span *remotes
        const uint64_t *regions
        size_t peer_count, local_count, remote_count
        int64_t timeout_us
    struct haul_team_info:
        uint32_t size, flags
        int32_t status
        char *path
        char *why
        char *reason
    struct haul_box:
        pass
    struct haul_box_result:
        pass
    struct haul_weights_params:
        uint32_t size, op
        int32_t device
        void *stream
        void *copy
        const haul_box *boxes
        const haul_dim *dims
        haul_box_result *results
        size_t box_count, dim_count
    enum: HAUL_WEIGHTS_UPDATE, HAUL_WEIGHTS_APPLY, HAUL_WEIGHTS_DIGEST, HAUL_WEIGHTS_CLEAR
    enum: HAUL_FLOAT16, HAUL_BFLOAT16, HAUL_FLOAT32, HAUL_FLOAT64
    struct haul_event:
        uint32_t type
        uint64_t peer, xfer, user_data, peer_id, lease
        const char *peer_name
        const char *reason
        const void *message
        size_t message_length
        int32_t status
    struct haul_metric:
        const char *name
        const char *engine
        const char *rail
        const char *peer
        const char *priority
        uint64_t value, bound_ns

    ctypedef void (*haul_done_fn)(int, const char *, void *) noexcept
    ctypedef void (*haul_log_fn)(int, const char *, void *) noexcept
    ctypedef void (*haul_fact_fn)(
        const char *, const char *, const char *, const char *, void *) noexcept
    ctypedef void (*haul_metric_fn)(const haul_metric *, void *) noexcept

    struct haul_hold_params:
        uint32_t size, flags
        void *stream
        int32_t device
        uint64_t xfer, value
        const void *counter
        int64_t timeout_us
        haul_done_fn fn
        void *arg

cdef extern from "haulway_device.cuh" nogil:
    enum: HAUL_TEAM_LAYOUT
    struct haul_device_team:
        pass

cdef extern from "haulway.h" nogil:
    struct haul_api:
        uint32_t size
        const char *release
        const char *(*last_error)() noexcept nogil
        int (*log_callback)(haul_log_fn, void *) noexcept nogil
        int (*agent_create)(const haul_agent_params *, uint64_t *) noexcept nogil
        int (*agent_destroy)(uint64_t) noexcept nogil
        int (*agent_info)(uint64_t, haul_agent_info *) noexcept nogil
        int (*agent_progress)(uint64_t) noexcept nogil
        int (*mem_alloc)(uint64_t, int, void **) noexcept nogil
        int (*mem_free)(void *) noexcept nogil
        int (*region_register)(uint64_t, const haul_region_params *, uint64_t *) noexcept nogil
        int (*region_deregister)(uint64_t) noexcept nogil
        int (*region_suspend)(uint64_t) noexcept nogil
        int (*region_resume)(uint64_t) noexcept nogil
        int (*region_info)(uint64_t, haul_region_info *) noexcept nogil
        int (*blob_export)(uint64_t, const haul_blob_params *, void *, size_t *) noexcept nogil
        int (*blob_describe)(const void *, size_t, haul_fact_fn, void *) noexcept nogil
        int (*blobs_revoke)(uint64_t) noexcept nogil
        int (*peer_load)(uint64_t, const void *, size_t, uint64_t *) noexcept nogil
        int (*peer_unload)(uint64_t, const void *, size_t) noexcept nogil
        int (*peer_connect)(uint64_t, const char *, int64_t, uint64_t *) noexcept nogil
        int (*peer_sync)(uint64_t, uint64_t *, int64_t) noexcept nogil
        int (*peer_lookup)(uint64_t, const char *, int64_t, haul_region_info *) noexcept nogil
        int (*peer_region)(uint64_t, size_t, haul_region_info *) noexcept nogil
        int (*peer_metadata)(uint64_t, uint64_t, void *, size_t *) noexcept nogil
        int (*peer_info)(uint64_t, haul_peer_info *) noexcept nogil
        int (*peer_remove)(uint64_t) noexcept nogil
        int (*peer_revoke)(uint64_t, uint64_t) noexcept nogil
        int (*peer_restore)(uint64_t, uint64_t) noexcept nogil
        int (*notify_after)(uint64_t, const void *, size_t, const uint64_t *, size_t) noexcept nogil
        int (*xfer_prepare)(uint64_t, const haul_xfer_params *, uint64_t *) noexcept nogil
        int (*xfer_post)(uint64_t, const haul_post_params *) noexcept nogil
        int (*xfer_wait)(uint64_t, int64_t) noexcept nogil
        int (*xfer_watch)(uint64_t, haul_done_fn, void *) noexcept nogil
        int (*xfer_cancel)(uint64_t) noexcept nogil
        int (*xfer_release)(uint64_t) noexcept nogil
        int (*xfer_detach)(uint64_t) noexcept nogil
        int (*xfer_info)(uint64_t, haul_xfer_info *) noexcept nogil
        int (*event_next)(uint64_t, int64_t, const haul_event **) noexcept nogil
        void (*event_free)(const haul_event *) noexcept nogil
        int (*event_requeue)(uint64_t, const haul_event *) noexcept nogil
        int (*event_fd)(uint64_t, int *) noexcept nogil
        int (*counter_read)(uint64_t, const void *, uint64_t *) noexcept nogil
        int (*counter_wait)(uint64_t, const void *, uint64_t, int64_t) noexcept nogil
        int (*counter_watch)(uint64_t, haul_done_fn, void *, int64_t *) noexcept nogil
        int (*stream_hold)(uint64_t, const haul_hold_params *) noexcept nogil
        int (*stream_mark)(uint64_t, int, void *, uint64_t *) noexcept nogil
        int (*mark_wait)(uint64_t, uint64_t, int64_t) noexcept nogil
        int (*describe)(uint64_t, haul_fact_fn, void *) noexcept nogil
        int (*metrics)(uint64_t, haul_metric_fn, void *) noexcept nogil
        int (*metrics_text)(uint64_t, char *, size_t *) noexcept nogil
        int (*lease_open)(uint64_t, const haul_lease_params *, uint64_t *) noexcept nogil
        int (*lease_extend)(uint64_t, uint64_t, int64_t) noexcept nogil
        int (*lease_revoke)(uint64_t, uint64_t, int64_t) noexcept nogil
        int (*cue_open)(uint64_t, const haul_cue_params *, uint64_t *) noexcept nogil
        int (*cue_post)(uint64_t, void *, uint64_t, const haul_post_params *) noexcept nogil
        int (*cue_expect)(uint64_t, void *, uint64_t, const void *, uint64_t) noexcept nogil
        int (*cue_release)(uint64_t, void *, uint32_t) noexcept nogil
        int (*cue_hold)(uint64_t, void *, uint32_t) noexcept nogil
        int (*cue_wait)(uint64_t, int64_t) noexcept nogil
        int (*cue_cancel)(uint64_t) noexcept nogil
        int (*cue_close)(uint64_t) noexcept nogil
        int (*team_open)(uint64_t, const haul_team_params *, uint64_t *) noexcept nogil
        int (*team_handle)(uint64_t, uint32_t, haul_device_team *) noexcept nogil
        int (*team_arm)(uint64_t) noexcept nogil
        int (*team_disarm)(uint64_t, int64_t) noexcept nogil
        int (*team_info)(uint64_t, uint32_t, uint32_t, haul_team_info *) noexcept nogil
        int (*team_close)(uint64_t) noexcept nogil
        int (*mailbox_open)(uint64_t, uint64_t *) noexcept nogil
        int (*mailbox_next)(uint64_t, uint64_t, int64_t, const haul_event **) noexcept nogil
        int (*mailbox_close)(uint64_t, uint64_t) noexcept nogil
        int (*weights_pass)(const haul_weights_params *) noexcept nogil
        int (*gpu_alloc)(int, uint64_t, void **) noexcept nogil
        int (*gpu_free)(void *) noexcept nogil

    ctypedef const haul_api *(*haul_get_api_fn)(uint32_t)
