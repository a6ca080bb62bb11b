/*
 * One RC queue pair, from its creation to its destruction. It is never reused: a new one has a new
 * number, so it cannot take an old packet for its own.
 *
 * Creating, connecting and destroying one each take up to milliseconds, so the rail's worker
 * threads do them. They run on the NIC's NUMA node, so that the queues are allocated there too.
 */
#ifndef HV_QP_H
#define HV_QP_H

#include "verbs_backend/qp/cq.h"

#define HV_PAGE_SIZE 4096
#define HV_SINK_OFFSET                                                                             \
    2048 /* in the page: where the unused results of flushes and atomics land                      \
          */

/* What one end must know of the other's queue pair to connect to it. */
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
    uint8_t *page; /* registered; holds the signal slots, and is the target of flushes */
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
    struct hw_conn *conn; /* NULL once the connection no longer waits for it */
    bool doomed;
    struct hw_work work;
    LIST_ENTRY(hv_qp) in_rail;

    struct hv_inbox inbox;
};

/* ---- qp.c ---- */

/*
 * Chooses the queue pair's address, registers its page, brings it to INIT and posts its receives. A
 * worker calls it, without the rail's lock. Returns a status.
 */
int hv_qp_create(struct hv_qp *qp);

/*
 * Connects the queue pair to `qp->peer`, through RTR to RTS. That can block for a second while the
 * peer's address resolves. A worker calls it, without the rail's lock. Returns a status.
 */
int hv_qp_connect(struct hv_qp *qp);

/*
 * Frees everything but the struct. Once it returns, the NIC touches no memory for this queue pair.
 * A worker calls it, without the rail's lock.
 */
void hv_qp_destroy(struct hv_qp *qp);

/*
 * Posts `count` empty receives, for writes with immediate data. The caller owns the queue pair: a
 * worker, or a thread with the connection's lock. Returns a status.
 */
int hv_qp_receive(struct hv_qp *qp, unsigned count);

/* Encodes one end of a queue pair for the peer. */
void hv_qp_info_put(struct hw_writer *out, const struct hv_qp_info *end);

/* Decodes what hv_qp_info_put() wrote. Returns false if it is short or a value is out of range. */
bool hv_qp_info_get(struct hw_reader *in, struct hv_qp_info *end);

/* ---- spares.c ---- */

/*
 * Takes one of the rail's spare queue pairs, and creates a group of them if none is left, which is
 * slow. Takes the rail's `spares_lock`. Returns a status.
 */
int hv_spare_take(struct hv_rail *rail, struct hv_queues *queues);

/*
 * Destroys a queue pair and frees its CQ slot, as far as they exist. The caller must not hold the
 * rail's lock.
 */
void hv_queues_destroy(struct hv_rail *rail, struct hv_queues *queues);

/* ---- worker.c ---- */

/*
 * Allocates the struct for a queue pair of `conn`; hv_qp_submit() then has it created. Takes the
 * rail's lock. Returns an error unless the rail is live and still in that `generation`.
 */
int hv_qp_new(struct hv_rail *rail, unsigned generation, struct hw_conn *conn, struct hv_qp **qp);

/*
 * Has a worker create the queue pair if it does not exist yet, and connect it if `has_peer` is set.
 * The worker then clears `busy` and wakes the connection. Takes the rail's lock.
 */
void hv_qp_submit(struct hv_qp *qp);

/*
 * Has a worker destroy the queue pair. Takes the rail's lock. Returns true once it can carry no
 * traffic, and the caller must then forget it; that is at once unless it `was_used`. After false,
 * call again when the connection is woken.
 */
bool hv_qp_end(struct hv_qp *qp, bool was_used);

/*
 * Sets `port_down` in all of the rail's queue pairs, and wakes their connections. Takes the rail's
 * lock.
 */
void hv_rail_port_down(struct hv_rail *rail);

/* Sets up the work queue of a new rail, whose threads will run on the NIC's NUMA node. */
void hv_rail_init_workers(struct hv_rail *rail);

/*
 * Waits for the workers to finish their work and end, and destroys the spare queue pairs. The
 * caller must not hold the rail's lock.
 */
void hv_rail_stop_workers(struct hv_rail *rail);

#endif
