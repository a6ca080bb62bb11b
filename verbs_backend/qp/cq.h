/*
 * A completion queue (CQ) that the queue pairs of several connections share. Each queue pair has a
 * CQ slot, and the CQ has room for everything that its slots can complete. Whichever thread polls
 * the CQ sorts the completions into the slots' inboxes, and wakes the connections that sleep.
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

/* The wr_id of a work request. It names the CQ slot, and for a failure the regions involved. */
union hv_id {
    uint64_t word;
    struct {
        uint64_t cq_slot : 6;
        uint64_t kind : 2;
        uint64_t post : 8;    /* its entry in the rail pair's `posts` */
        uint64_t local : 24;  /* one more than its region's index in the plan, or 0 */
        uint64_t remote : 24; /* likewise, for the remote region */
    };
};

struct hv_completion {
    union hv_id id;
    uint32_t status; /* enum ibv_wc_status */
    uint32_t value;  /* the immediate data; for a failure, the vendor's code */
};

/* The completions of one queue pair that have been polled and not yet handled. */
struct hv_inbox {
    struct hw_conn *sleeper; /* to wake when something arrives */
    unsigned first;
    unsigned count;
    struct hv_completion entries[HV_CQ_SLOT_ENTRIES];
};

/*
 * Takes a free CQ slot for a new queue pair and records it in `queues`. It may create a CQ, which
 * is slow. Takes the rail's lock. Returns a status.
 */
int hv_cq_slot_get(struct hv_rail *rail, struct hv_queues *queues);

/*
 * Frees the CQ slot of a queue pair that has been destroyed. The last slot destroys the CQ, which
 * is slow. Takes the CQ's lock, and then the rail's.
 */
void hv_cq_slot_put(struct hv_rail *rail, struct hv_queues *queues);

/* Returns the CQ in which `queues` has its slot. Needs no lock. */
struct ibv_cq *hv_cq_of(const struct hv_queues *queues);

/*
 * Directs the slot's completions to `inbox` from now on, or drops them if that is NULL. Takes the
 * CQ's lock.
 */
void hv_cq_slot_set_inbox(const struct hv_queues *queues, struct hv_inbox *inbox);

/*
 * Stores up to `most` of the slot's completions in `out`. Takes the CQ's lock. Returns how many, or
 * -1 if the CQ has failed.
 */
int hv_cq_slot_poll(const struct hv_queues *queues, struct hv_completion *out, unsigned most);

/*
 * Has the slot's next completion wake `conn`. Poll once more afterwards, since an earlier one
 * raises no event. Takes the CQ's lock. Returns a status.
 */
int hv_cq_slot_arm(const struct hv_queues *queues, struct hw_conn *conn);

/*
 * Polls each of the rail's CQs that has sleeping connections and is not armed, and so wakes them.
 * With `arm` it arms those CQs first; without, it first reads one event from the completion
 * channel. Takes the rail's lock and the CQs'. Returns true if there was an event or a completion.
 */
bool hv_rail_dispatch(struct hv_rail *rail, bool arm);

#endif
