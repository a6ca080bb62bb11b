/*
 * One RC queue pair, from its making to its end. It is never reused: a new one has a new number, so
 * no old packet can be taken for its own.
 *
 * Making, joining and destroying one each take up to milliseconds, so the rail's workers do them.
 * They run beside the NIC, so that the queues lie there too.
 */
#ifndef HV_QP_H
#define HV_QP_H

#include "verbs_backend/qp/cq.h"

#define HV_PAGE_SIZE 4096
#define HV_SINK_OFFSET 2048 /* in the page: where flushes and atomics put what nobody reads */

/* What one end must know of the other's queue pair to join it. */
struct hv_qp_info {
    uint32_t number;
    uint32_t psn;
    union ibv_gid gid;
    uint16_t lid;
    uint8_t family;
    uint8_t mtu; /* enum ibv_mtu */
    uint8_t read_depth;
    uint32_t max_message;
    uint64_t page;
    uint32_t page_key;
};

struct hv_qp {
    struct hv_rail *rail;
    struct hv_queues queues;
    uint8_t *page; /* registered, for signals, flushes and the sink */
    struct ibv_mr *page_mr;
    struct hv_qp_info self;
    struct hv_qp_info peer;
    bool has_peer;
    uint8_t gid_index;
    bool needs_grh;
    uint8_t traffic_class;
    struct hv_address peer_address; /* for choosing a family */

    atomic_bool busy;            /* a worker owns it, with all fields above */
    atomic_bool port_down;       /* its port went down */
    char reason[HV_REASON_SIZE]; /* why the worker failed, or "" */

    /* Under the rail's lock. */
    struct hw_conn *conn; /* NULL once that has let go of it */
    bool doomed;
    struct hw_work work;
    LIST_ENTRY(hv_qp) in_rail;

    struct hv_inbox inbox;
};

/* qp.c: the first three are for the workers. */
int hv_qp_create(struct hv_qp *qp);
int hv_qp_connect(struct hv_qp *qp);
/* Frees all but the struct. Once this returns, the NIC touches no memory on its behalf. */
void hv_qp_destroy(struct hv_qp *qp);
int hv_qp_receive(struct hv_qp *qp, unsigned count);
void hv_qp_info_put(struct hw_writer *out, const struct hv_qp_info *end);
bool hv_qp_info_get(struct hw_reader *in, struct hv_qp_info *end);

/* spares.c */
int hv_spare_take(struct hv_rail *rail, struct hv_queues *queues);
void hv_queues_destroy(struct hv_rail *rail, struct hv_queues *queues);

/* worker.c */
/* Fails unless the rail is live, and still in that generation. */
int hv_qp_new(struct hv_rail *rail, unsigned generation, struct hw_conn *conn, struct hv_qp **qp);
/*
 * Has a worker make it if that is still to do, and join it to `peer` if it has one. The worker then
 * clears `busy` and wakes the connection.
 */
void hv_qp_submit(struct hv_qp *qp);
/*
 * Has a worker destroy it. True once it can carry no traffic, and is no longer the caller's: at
 * once if it was never used. Else call again when `busy` is clear.
 */
bool hv_qp_end(struct hv_qp *qp, bool was_used);
/* Marks all its queue pairs as cut, and wakes their connections. */
void hv_rail_port_down(struct hv_rail *rail);
/* Makes the rail's work queue, whose threads will run on the NIC's NUMA node. */
void hv_rail_init_workers(struct hv_rail *rail);
/* Ends the workers, once they have run all work items, and destroys the spares. */
void hv_rail_stop_workers(struct hv_rail *rail);

#endif
