/*
 * The staging buffer of the lane "gpu-ring". For each slot, both ends take a buffer in GPU memory
 * from their engine's pool. Core's kernels gather into one and scatter out of the other, and the
 * initiator moves the bytes between them with one large RDMA write or read. The buffers return to
 * the pools soon after their last use.
 */
#ifndef HV_GPU_STAGING_H
#define HV_GPU_STAGING_H

#include "verbs_backend/memory/buffers.h"
#include "verbs_backend/protocol.h"

struct hv_conn;

enum hv_staging_state { HV_SLOT_NONE, HV_SLOT_OWN, HV_SLOT_ASKED, HV_SLOT_HELD };

struct hv_staging_slot {
    enum hv_staging_state state; /* HV_SLOT_OWN: this end has a buffer, or is getting one */
    struct hv_buffer *buffer;

    /* Only the initiator uses the remaining fields. */
    struct hv_conn *conn;
    int device;
    bool in_use;
    int64_t since; /* when `in_use` last changed */
    int64_t retry_at;

    /* The move between the two buffers, as a batch of one segment. */
    struct hw_extent remote;
    struct hw_key key;
    const struct hw_extent *extents[2];
    void *mem;
    struct hw_key *key_list;
    struct hw_seg seg;
    struct hw_plan plan;
    struct hw_batch batch;
    bool carrying;
    int carried; /* the status of that move */
};

struct hv_gpu_staging {
    struct hv_staging_slot slots[HV_STAGING_SLOTS];
    unsigned active;       /* a bit for each slot that needs hv_gpu_staging_progress() */
    int64_t refused_until; /* 0 if the lane is not refused, or is for good */
    char why[2 * HV_REASON_SIZE];
};

/* The staging operations of the lane "gpu-ring". */
extern const struct hw_staging_ops hv_staging_ops;

/*
 * Releases the initiator's buffers that have gone unused, and grants the target's that have been
 * made. It also lifts a temporary refusal of the lane. The caller holds the connection's lock.
 * Returns true if it released or granted any.
 */
bool hv_gpu_staging_progress(struct hv_conn *conn);

/*
 * Returns the time at which hv_gpu_staging_progress() or a waiting get() must next run, or
 * INT64_MAX. The caller holds the connection's lock.
 */
int64_t hv_gpu_staging_due(const struct hv_conn *conn);

/*
 * Handles HV_STAGING_ASK, HV_STAGING_GRANT or HV_STAGING_DROP. The caller holds the connection's
 * lock. Returns a status, which is HAUL_EIO for a malformed message.
 */
int hv_gpu_staging_message(struct hv_conn *conn, enum hv_message type, struct hw_reader *in);

/*
 * Returns all of a closed connection's staging buffers to the pool. The caller holds the
 * connection's lock.
 */
void hv_gpu_staging_free(struct hv_conn *conn);

#endif
