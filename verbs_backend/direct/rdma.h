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

/* Everything that posting needs is here, so that it allocates nothing. */
struct hv_rdma {
    TAILQ_HEAD(, hv_job) jobs;
    TAILQ_HEAD(, hv_job) free_jobs;
    TAILQ_HEAD(, hv_slice) free_slices;
    unsigned free_slice_count;
    bool changed; /* something happened that may let a job go on */
    struct hv_job job_pool[HV_DEPTH + HW_STAGING_SLOTS];
    struct hv_slice slice_pool[2 * HV_DEPTH];
};

/*
 * Signals that go as immediate data, which has room only for a slot's number. Both ends remember
 * each slot's last signal, so one that is repeated need not be written again.
 */
struct hv_signal_slots {
    struct hv_signal last[HV_SIGNAL_SLOTS];
    uint32_t handled[HV_SIGNAL_SLOTS];        /* signals that each slot has carried */
    uint8_t errors[HV_SIGNAL_SLOTS];          /* target: minus the last status */
    struct hv_slice *owners[HV_SIGNAL_SLOTS]; /* initiator: the slice that awaits its reply */
    int rewritten;                            /* initiator: the slot that was written last */
};

extern const struct hw_direct_ops hv_rdma_ops;

/* jobs.c */
struct hv_rdma *hv_rdma_new(void);
/* `done` may be called at once. */
void hv_job_start(struct hv_conn *conn, struct hw_batch *batch,
                  void (*done)(struct hw_batch *batch, int status));
/* Looks again at what each job can use, after a rail pair or a key has failed. */
void hv_jobs_review(struct hv_conn *conn);
/* Posts and finishes what it can. True if it did. */
bool hv_rdma_progress(struct hv_conn *conn);

/* slice.c */
void hv_slice_free(struct hv_rdma *rdma, struct hv_slice *slice);
/* Only the first failure counts. `reason` must outlive the job. */
void hv_job_fail(struct hv_job *job, int status, const char *reason);
void hv_slice_completed(struct hv_slice *slice);
void hv_slice_replied(struct hv_slice *slice, int status);
/* One of its requests has failed, as hw_error() says. True if a key is at fault, not the rail. */
bool hv_slice_failed(struct hv_slice *slice, const struct hv_completion *wc);
/*
 * Once both queue pairs are gone: finishes the rail pair's slices, or queues them to be sent again.
 */
void hv_rdma_recover(struct hv_pair *pair);

/* chain.c */
/* Turns the start of `from` into at most `room` requests, and moves `from` past it. */
void hv_chain_data(struct hv_chain *chain, const struct hv_pair *pair, const struct hw_batch *batch,
                   struct hw_cursor *from, unsigned room);
/* Appends a request for `length` bytes at `offset` in the rail pair's page. */
struct ibv_send_wr *hv_chain_add(struct hv_chain *chain, const struct hv_pair *pair,
                                 enum ibv_wr_opcode opcode, size_t offset, uint32_t length);
void hv_chain_flush(struct hv_chain *chain, const struct hv_pair *pair);

/* signal.c */
enum hv_tail hv_signal_choose(const struct hv_engine *engine, const struct hw_signal *signal);
/* A free slot, at best one that holds this signal already; or -1. */
int hv_signal_slot_find(const struct hv_signal_slots *slots, const struct hw_signal *signal);
void hv_chain_signal(struct hv_chain *chain, struct hv_slice *slice);
void hv_signal_arrived(struct hv_pair *pair, uint32_t value);
/* Applies and answers the signals that core could not take before. True if it now took any. */
bool hv_signals_retry(struct hv_pair *pair);
void hv_reply_arrived(struct hv_pair *pair, uint32_t value);
void hv_replies_send(struct hv_pair *pair);
/* Reads the peer's HV_STOPPED, and learns which signals on this rail pair it had applied. */
void hv_signal_slots_recover(struct hv_pair *pair, struct hw_reader *in);

#endif
