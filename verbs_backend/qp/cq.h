/*
 * A completion queue that the queue pairs of several connections share. Each has a CQ slot, and the
 * queue has room for all that its CQ slots can complete. Whoever polls it sorts the entries into
 * the CQ slots' inboxes, and wakes the connections that sleep.
 */
#ifndef HV_CQ_H
#define HV_CQ_H

#include "verbs_backend/device/rail.h"

/* With mlx5's 320 bytes for each, the send queue just fits in 64 KiB. */
#define HV_SEND_DEPTH 204
#define HV_RECEIVE_DEPTH 127
#define HV_CQ_SLOT_ENTRIES (HV_SEND_DEPTH + HV_RECEIVE_DEPTH) /* a failure completes them all */

#define HV_ID_REGIONS ((1u << 24) - 1)

enum hv_request_kind { HV_ID_CONTROL, HV_ID_WRITE, HV_ID_OTHER, HV_ID_RECEIVE };

/* A work request's id. It leads a completion to its CQ slot, and a failure to its cause. */
union hv_id {
    uint64_t word;
    struct {
        uint64_t cq_slot : 6;
        uint64_t kind : 2;
        uint64_t post : 8;    /* its entry in the rail pair's `posts` */
        uint64_t local : 24;  /* one more than its region's index in the plan, or 0 */
        uint64_t remote : 24; /* the same */
    };
};

struct hv_completion {
    union hv_id id;
    uint32_t status; /* enum ibv_wc_status */
    uint32_t value;  /* the immediate data; for a failure, the vendor's code */
};

struct hv_inbox {
    struct hw_conn *sleeper; /* to wake when something arrives */
    unsigned first;
    unsigned count;
    struct hv_completion entries[HV_CQ_SLOT_ENTRIES];
};

/* These two are slow. A CQ slot is left once its queue pair is destroyed. */
int hv_cq_slot_get(struct hv_rail *rail, struct hv_queues *queues);
void hv_cq_slot_put(struct hv_rail *rail, struct hv_queues *queues);
struct ibv_cq *hv_cq_of(const struct hv_queues *queues);
/* From now on its completions go there; with NULL they are dropped. */
void hv_cq_slot_set_inbox(const struct hv_queues *queues, struct hv_inbox *inbox);
/* Takes at most `most` of the CQ slot's completions. Returns how many, or -1. */
int hv_cq_slot_poll(const struct hv_queues *queues, struct hv_completion *out, unsigned most);
/* Has the CQ slot's next completion wake `conn`. Poll once more afterwards. */
int hv_cq_slot_arm(const struct hv_queues *queues, struct hw_conn *conn);

/*
 * Takes a completion event, and polls the queues that would raise none for their sleepers. With
 * `arm` it arms those first. True if there was anything.
 */
bool hv_rail_dispatch(struct hv_rail *rail, bool arm);

#endif
