/*
 * The window of the lane "gpu-ring". For each of core's slots, both ends borrow a buffer in GPU
 * memory from their engines. Core's kernels gather into one and scatter out of the other, and the
 * initiator moves the bytes between them as one large write or read. The buffers go back soon after
 * their last use.
 */
#ifndef HV_WINDOW_H
#define HV_WINDOW_H

#include "verbs_backend/memory/buffers.h"
#include "verbs_backend/protocol.h"

struct hv_conn;

enum hv_lease_state { HV_LEASE_NONE, HV_LEASE_OWN, HV_LEASE_ASKED, HV_LEASE_HELD };

struct hv_lease {
    enum hv_lease_state state; /* HV_LEASE_OWN: this end has a buffer, or is getting one */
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

struct hv_window {
    struct hv_lease leases[HV_WINDOW_SLOTS];
    unsigned active;       /* a bit for each lease that needs hv_window_pump() */
    int64_t refused_until; /* 0 if the lane is not refused, or is for good */
    char why[2 * HV_REASON_SIZE];
};

extern const struct hw_slot_ops hv_slot_ops;

/* Answers and gives back what is due. True if it did. */
bool hv_window_pump(struct hv_conn *conn);
/* When it next has something to do by itself, or INT64_MAX. */
int64_t hv_window_due(const struct hv_conn *conn);
int hv_window_message(struct hv_conn *conn, enum hv_message type, struct hw_reader *in);
void hv_window_free(struct hv_conn *conn);

#endif
