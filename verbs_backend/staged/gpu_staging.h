/*
 * The staging buffer of the lane "gpu-ring". For each of core's slots, both ends acquire a buffer
 * in GPU memory from their engines. Core's kernels gather into one and scatter out of the other,
 * and the initiator moves the bytes between them as one large write or read. The buffers go back
 * soon after their last use.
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

    /* The rest is the initiator's. */
    struct hv_conn *conn;
    int device;
    bool in_use;
    int64_t since; /* when it began or ceased to be */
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
    int carried; /* its status */
};

struct hv_gpu_staging {
    struct hv_staging_slot slots[HW_STAGING_SLOTS];
    unsigned active;       /* a bit for each slot that needs hv_gpu_staging_progress() */
    int64_t refused_until; /* 0 if the lane is not refused, or is for good */
    char why[2 * HV_REASON_SIZE];
};

extern const struct hw_staging_ops hv_staging_ops;

/* Answers and gives back what is due. True if it did. */
bool hv_gpu_staging_progress(struct hv_conn *conn);
/* When it next has something to do by itself, or INT64_MAX. */
int64_t hv_gpu_staging_due(const struct hv_conn *conn);
int hv_gpu_staging_message(struct hv_conn *conn, enum hv_message type, struct hw_reader *in);
void hv_gpu_staging_free(struct hv_conn *conn);

#endif
