/* A prepared transfer, and the operations that queue or stop it. */
#ifndef HW_INITIATOR_XFER_H
#define HW_INITIATOR_XFER_H

#include "plugin/core/channel/channel.h"

/* Values of hw_xfer.status beside the HAUL_* ones. */
enum { HW_XFER_NEW = 2, HW_XFER_RELEASED = 3 };

/* One of hw_xfer.flags beside the HAUL_XFER_* ones: a post finds the routes, and moves nothing. */
#define HW_XFER_PROBE 0x80000000u

enum { LOCAL, REMOTE };

/* Some regions of each side. An entry may be NULL. */
struct hw_region_set {
    const struct hw_extent *const *regions[2];
    uint32_t counts[2];
};

/* The phases of a post, in order. It skips those that it does not need. */
enum hw_phase {
    HW_PHASE_IDLE,      /* not active: never posted, or ended */
    HW_PHASE_GPU_EVENT, /* behind a CUDA event */
    HW_PHASE_FENCE,     /* behind earlier transfers */
    HW_PHASE_ROUTE,     /* without a path yet */
    HW_PHASE_CUE,       /* behind a stream; each range of layers starts here again */
    HW_PHASE_DATA,      /* its batches are queued or out */
    HW_PHASE_SIGNAL,    /* a lane carries the signal */
    HW_PHASE_ACK,       /* the target carries out HW_FRAME_FINISH */
};

/* What the plans of one group point into. */
struct hw_paging {
    struct hw_paging *next;
    struct hw_rows rows;
    struct hw_rows side_rows[2];
    uint32_t *pages;              /* the local numbers, then the remote ones */
    struct hw_gpu_buffer *pinned; /* holds them; or NULL if they follow this struct */
};

/* The segments of one group that go from one kind of memory to one other, and so over one lane. */
struct hw_part {
    struct hw_plan plan;
    struct hw_xfer *xfer;

    /* Its route, which later posts reuse. */
    struct hw_lane_queue *lane_queue;
    LIST_ENTRY(hw_part) route_entry;
    void **mems;          /* on a direct lane: one for each local region */
    struct hw_key **keys; /* on a direct lane: one for each remote region */
    void *cache;          /* the lane's; see hw_batch.cache */
    bool stale;           /* its lane has refused one of its regions since */
    bool needs_flush;     /* after a write, the target must flush it to its GPU */
    bool movable;         /* one of its keys is to movable memory; see remap_check.h */
    int engine;           /* this and the next three outlast the route, for xfer_info() */
    bool sealed;
    const char *lane_name;
    char *why;
    /*
     * For each lane: one more than the position of the first region that was not ready for it, the
     * local ones counted first; or 0. The next search for a route goes on from there.
     */
    uint32_t resume_at[HW_ENGINES][HW_MAX_LANES];

    TAILQ_ENTRY(hw_part) queue_entry;
    bool queued;             /* it waits in its lane queue */
    struct hw_cursor cursor; /* the blocks that no batch has taken yet */
};

/*
 * What xfer_post() was given. The posting thread writes it while the transfer is not active. The
 * session reads it, under its lock, only while the transfer is.
 */
struct hw_post {
    uint32_t flags;
    enum hw_priority priority;
    void *message;
    size_t message_length;
    size_t message_room;
    struct hw_region_ref *signal_region; /* held until the post is active */
    struct hw_signal signal;
    uint64_t user_data;
    uint64_t lease;                 /* or 0 */
    struct hw_gpu_event *gpu_event; /* the CUDA event and the marks to wait for, or NULL */
    struct hw_event *event; /* for HAUL_POST_EVENT; made beforehand, so that it cannot be lost */
    struct hw_round *round; /* of a cue, or NULL; see layers.h */
    uint64_t layer_signal;  /* with a round: what the signal adds for each layer */
    int64_t time;
    uint64_t range; /* its NVTX range, or 0 */
};

#define HW_POST_SIGNAL (HAUL_POST_SIGNAL_ADD | HAUL_POST_SIGNAL_SET)
#define HW_POST_FINISH (HW_POST_SIGNAL | HAUL_POST_NOTIFY)
#define HW_POST_PRIORITY (HAUL_POST_URGENT | HAUL_POST_BACKGROUND)

struct hw_xfer {
    struct hw_object object;
    struct hw_session *session;
    bool write;
    uint32_t flags;
    uint32_t sm_budget;
    uint64_t bytes;
    struct hw_part *parts;
    unsigned part_count;
    const struct hw_region_set *allowed; /* the only regions that it may use, or NULL for all */
    struct hw_paging *pagings;           /* a list, with one for each group of the paged form */

    atomic_int status; /* HAUL_PENDING while it runs. A post claims the transfer by setting that. */
    atomic_bool detached; /* it has no handle, and is released once it has ended */
    struct hw_post post;
    struct hw_xfer *next_posted;

    /* Under the session's lock. */
    enum hw_phase phase;
    TAILQ_ENTRY(hw_xfer) active_entry;
    TAILQ_ENTRY(hw_xfer) fenced_entry;
    uint64_t sequence; /* larger for a later post */
    TAILQ_ENTRY(hw_xfer) queue_entry;
    struct hw_xfer_queue *queue; /* the one that `queue_entry` is in, or NULL */
    struct hw_part signal_part;  /* without segments; routed only if a lane carries signals */
    const struct hw_extent *signal_extent;
    uint64_t check; /* the number of the check that it must wait for, or 0 */
    uint32_t
        finish_flags; /* the post's HW_POST_FINISH flags that follow the data which moves now */
    uint32_t layer_range_end; /* with a cue: the layer after those that move now */
    unsigned unsent;          /* parts with batches to give */
    unsigned inflight_count;  /* batches that lanes have */
    int error;                /* once it is aborted: what it will end with */
    char *reason;
    bool fenced;    /* it is in the initiator's `fenced` queue */
    bool restart;   /* a lane has refused after all: find another path and begin again */
    bool signalled; /* the signal has landed, so it can no longer be cancelled */
    bool notified;  /* the target has the notification already */
    bool unseen;    /* it failed, and the program has not learnt of it */
    bool has_event; /* an event tells of the end of its last post */
    bool routed_once;
    uint64_t runs;          /* how many of its posts have ended */
    uint64_t closings;      /* hw_agent.closings when its local regions were last checked */
    uint64_t awaits_report; /* once it is in `detached_failures`: the report that ends that */
    uint64_t duration_ns;   /* of the last post that has ended */
    struct hw_callback *callbacks; /* a list, to be called at its end */
    struct hw_grant *grant; /* that this post waits for or relies on, or NULL; see grants.h */
    LIST_ENTRY(hw_xfer) grant_entry;

    /* For uses.c. */
    bool has_uses;
    struct hw_array uses;                /* once it is in the index */
    LIST_ENTRY(hw_xfer) unindexed_entry; /* until then */
};

/*
 * Moves the transfer to that queue, or with NULL takes it out of the one that it is in. The caller
 * holds the session's lock.
 */
static inline void hw_xfer_move(struct hw_xfer *xfer, struct hw_xfer_queue *queue)
{
    HW_ASSERT_LOCKED(xfer->session);
    if (xfer->queue)
        TAILQ_REMOVE(xfer->queue, xfer, queue_entry);
    xfer->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, xfer, queue_entry);
}

/* Has the next hw_order_run() look at an active transfer. The caller holds the session's lock. */
static inline void hw_xfer_schedule(struct hw_xfer *xfer)
{
    struct hw_xfer_queue *runnable = &hw_initiator_of(xfer->session)->runnable;

    if (xfer->queue != runnable)
        hw_xfer_move(xfer, runnable);
}

/*
 * Takes the transfer off the session's `fenced` queue, if it is there. The caller holds the
 * session's lock.
 */
static inline void hw_xfer_unfence(struct hw_xfer *xfer)
{
    if (xfer->fenced)
        TAILQ_REMOVE(&hw_initiator_of(xfer->session)->fenced, xfer, fenced_entry);
    xfer->fenced = false;
}

/* Takes the part out of its lane queue, if it is there. The caller holds the session's lock. */
static inline void hw_part_dequeue(struct hw_part *part)
{
    if (!part->queued)
        return;
    TAILQ_REMOVE(&part->lane_queue->queues[part->xfer->post.priority], part, queue_entry);
    part->lane_queue->queued--;
    part->queued = false;
    part->xfer->unsent--;
}

/*
 * Returns whether the transfer's data or signal is queued for a lane, or in flight. The caller
 * holds the session's lock.
 */
static inline bool hw_xfer_is_moving(const struct hw_xfer *xfer)
{
    return xfer->phase == HW_PHASE_DATA || xfer->phase == HW_PHASE_SIGNAL;
}

/* Returns why the transfer has failed. The caller holds the session's lock. */
static inline const char *hw_xfer_reason(const struct hw_xfer *xfer)
{
    return xfer->reason ? xfer->reason : "it failed, and there was no memory for the reason";
}

/*
 * Takes the transfer's parts out of the lane queues, and asks the lanes to drop its batches in
 * flight. The caller holds the session's lock.
 */
void hw_xfer_cancel_batches(struct hw_xfer *xfer);

/*
 * Makes an active transfer fail with `status` and hw_error(), as soon as its batches are back. One
 * that is aborted already keeps its first status. The caller holds the session's lock.
 */
void hw_xfer_abort(struct hw_xfer *xfer, int status);

/*
 * Calls hw_xfer_abort() for all of a session's active transfers. The caller holds the session's
 * lock.
 */
void hw_xfers_abort(struct hw_session *session, int status);

/* Calls hw_part_drop_route() for each part of the transfer. The caller holds the session's lock. */
void hw_xfer_drop_routes(struct hw_xfer *xfer);

/*
 * Forgets the part's lane and keys. No batch of it may be in flight. The caller holds the session's
 * lock.
 */
void hw_part_drop_route(struct hw_part *part);

#endif
