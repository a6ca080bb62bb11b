/* The direct lane. A batch becomes a job, which is cut into slices, each for one rail pair. */
#ifndef HV_RDMA_H
#define HV_RDMA_H

#include "verbs_backend/memory/mem.h"
#include "verbs_backend/pair/pair.h"

#define HV_DEPTH 64
#define HV_SLICE_REQUESTS 64
#define HV_TAIL_REQUESTS 2 /* a flush, a signal, or both */
#define HV_SLICE_BYTES (2 * HW_MIB)
#define HV_NO_LOCAL_RAIL "no rail to the peer has the local region"
#define HV_NO_REMOTE_RAIL "none of the peer's rails that we reach has its region"

/* The request that ends a slice. After writes, its completion shows that they are in memory. */
enum hv_tail {
    HV_TAIL_NONE,      /* reads are placed when they complete */
    HV_TAIL_FLUSH,     /* a read, which cannot pass the writes before it */
    HV_TAIL_ATOMIC,    /* the job's signal as an atomic add, fenced behind such a read */
    HV_TAIL_IMMEDIATE, /* the job's signal as immediate data; the target replies */
};

/* One batch on the direct lane. */
struct hv_job {
    struct hw_batch *batch;
    void (*done)(struct hw_batch *batch, int status);
    struct hw_cursor next;       /* what has not been posted yet */
    TAILQ_HEAD(, hv_slice) redo; /* slices to send again, after a break */
    struct hv_rail_sets sets;
    uint32_t slice_bytes; /* with slice_requests: the likely size of its slices */
    uint32_t slice_requests;
    unsigned out;      /* slices that are posted and not done */
    unsigned refusals; /* how often the peer's NIC has refused one of its keys */
    int status;
    const char *reason;
    bool reroute;        /* it failed for a region that another lane may reach */
    enum hv_tail signal; /* how its signal goes; HV_TAIL_NONE once it is sent, or if it has none */
    TAILQ_ENTRY(hv_job) entry;
};

/* A part of a job that goes to one rail pair, with one doorbell and one completion. */
struct hv_slice {
    struct hv_job *job;
    struct hv_pair *pair;
    struct hw_cursor range;
    enum hv_tail tail;
    uint8_t slot; /* with HV_TAIL_IMMEDIATE */
    bool completed;
    bool replied;
    bool not_executed; /* the peer's NIC stopped before its tail */
    TAILQ_ENTRY(hv_slice) entry;
};

/* The work requests of one slice. */
struct hv_chain {
    struct ibv_send_wr requests[HV_SLICE_REQUESTS + HV_TAIL_REQUESTS];
    struct ibv_sge sges[HV_SLICE_REQUESTS * HV_MAX_SGE + HV_TAIL_REQUESTS];
    unsigned count;
    unsigned sge_count;
    const struct hv_keys *last_keys; /* of the remote region of the last request with data */
};

/*
 * The initiator's state of the direct lane. Jobs and slices are preallocated, so a post allocates
 * nothing.
 */
struct hv_rdma {
    TAILQ_HEAD(, hv_job) jobs;
    TAILQ_HEAD(, hv_job) free_jobs;
    TAILQ_HEAD(, hv_slice) free_slices;
    unsigned free_slice_count;
    bool changed; /* something happened that may let a job go on */
    struct hv_job job_pool[HV_DEPTH + HV_STAGING_SLOTS];
    struct hv_slice slice_pool[2 * HV_DEPTH];
};

/*
 * The signal slots of a connection. Immediate data has room only for a slot's number, so the signal
 * itself is written to that slot of the peer's page. Both ends remember each slot's last signal, so
 * a repeated one need not be written again.
 */
struct hv_signal_slots {
    struct hv_signal last[HV_SIGNAL_SLOTS];
    uint32_t handled[HV_SIGNAL_SLOTS];        /* signals that each slot has carried */
    uint8_t errors[HV_SIGNAL_SLOTS];          /* target: minus the last status */
    struct hv_slice *owners[HV_SIGNAL_SLOTS]; /* initiator: the slice that awaits its reply */
    int rewritten;                            /* initiator: the slot that was written last */
};

/* The operations of the lane "rdma", in rdma.c. */
extern const struct hw_direct_ops hv_rdma_ops;

/* ---- jobs.c ---- */

/*
 * Allocates the initiator's state of the lane, to be freed with free(). Returns NULL without
 * memory.
 */
struct hv_rdma *hv_rdma_new(void);

/*
 * Starts a batch, and posts as much of it as fits. `done` is called once when it ends, possibly
 * before this returns. The caller holds the connection's lock.
 */
void hv_job_start(struct hv_conn *conn, struct hw_batch *batch,
                  void (*done)(struct hw_batch *batch, int status));

/*
 * Works out again which rails each job can use, after rail pairs or keys have changed, and fails
 * the jobs that have none. The caller holds the connection's lock.
 */
void hv_jobs_review(struct hv_conn *conn);

/*
 * Posts more slices, and finishes the jobs that are done. The caller holds the connection's lock.
 * Returns true if it did any work.
 */
bool hv_rdma_progress(struct hv_conn *conn);

/* ---- slice.c ---- */

/* Returns a slice to the pool. The caller holds the connection's lock. */
void hv_slice_free(struct hv_rdma *rdma, struct hv_slice *slice);

/*
 * Records a job's failure; only the first counts. The job ends once its posted slices have.
 * `reason` must outlive the job. The caller holds the connection's lock.
 */
void hv_job_fail(struct hv_job *job, int status, const char *reason);

/*
 * Handles a slice's send completion. That ends the slice, unless its signal still awaits a reply.
 * The caller holds the connection's lock.
 */
void hv_slice_completed(struct hv_slice *slice);

/*
 * Handles the target's reply to a slice's signal. That ends the slice if it has completed too. The
 * caller holds the connection's lock.
 */
void hv_slice_replied(struct hv_slice *slice, int status);

/*
 * Handles an error completion for one of a slice's work requests, which hw_error() describes. It
 * may take a region off the lane, or fail the job. The caller holds the connection's lock. Returns
 * true if a key is at fault, and false if the rail is.
 */
bool hv_slice_failed(struct hv_slice *slice, const struct hv_completion *wc);

/*
 * Ends the slices of a broken rail pair whose signals the target has applied, and queues the others
 * to be sent again. Both ends' queue pairs must be gone. The caller holds the connection's lock.
 */
void hv_rdma_recover(struct hv_pair *pair);

/* ---- chain.c ---- */

/*
 * Fills an empty chain with at most `room` work requests for the segments at `from`, and advances
 * `from` past them. The caller holds the connection's lock.
 */
void hv_chain_data(struct hv_chain *chain, const struct hv_pair *pair, const struct hw_batch *batch,
                   struct hw_cursor *from, unsigned room);

/*
 * Appends a work request whose local side is `length` bytes at `offset` in the queue pair's page.
 * The caller holds the connection's lock. Returns the request, for the caller to fill in the remote
 * side.
 */
struct ibv_send_wr *hv_chain_add(struct hv_chain *chain, const struct hv_pair *pair,
                                 enum ibv_wr_opcode opcode, size_t offset, uint32_t length);

/*
 * Appends a one-byte read behind the chain's writes. Its completion shows that they have reached
 * memory. The caller holds the connection's lock.
 */
void hv_chain_flush(struct hv_chain *chain, const struct hv_pair *pair);

/* ---- signal.c ---- */

/*
 * Returns how to send a signal: as an atomic add where the option verbs_signal and the counter's
 * key allow it, else as immediate data. Needs no lock.
 */
enum hv_tail hv_signal_choose(const struct hv_engine *engine, const struct hw_signal *signal);

/*
 * Returns a free signal slot, preferably one that holds this signal already, or -1 if all are in
 * use. The caller holds the connection's lock.
 */
int hv_signal_slot_find(const struct hv_signal_slots *slots, const struct hw_signal *signal);

/*
 * Adds the job's signal to the end of the chain, in the form that `slice->tail` says. The caller
 * holds the connection's lock.
 */
void hv_chain_signal(struct hv_chain *chain, struct hv_slice *slice);

/*
 * Target: applies the signal that the immediate data `value` names, or holds it for
 * hv_signals_retry() if core cannot take it yet. The caller holds the connection's lock.
 */
void hv_signal_arrived(struct hv_pair *pair, uint32_t value);

/*
 * Target: applies the signals that were held, and replies. The caller holds the connection's lock.
 * Returns true if it applied any.
 */
bool hv_signals_retry(struct hv_pair *pair);

/*
 * Initiator: handles the reply in the immediate data `value`, and frees its signal slot. The caller
 * holds the connection's lock.
 */
void hv_reply_arrived(struct hv_pair *pair, uint32_t value);

/*
 * Target: sends the replies that the rail pair owes, as far as its send queue has room. The caller
 * holds the connection's lock.
 */
void hv_replies_send(struct hv_pair *pair);

/*
 * Reads from the peer's HV_STOPPED which signals on a broken rail pair it had applied, and frees
 * their signal slots and the others'. The caller holds the connection's lock.
 */
void hv_signal_slots_recover(struct hv_pair *pair, struct hw_reader *in);

#endif
