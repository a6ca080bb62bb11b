/* A prepared transfer, and its way from a post to its end. */
#ifndef HW_XFER_H
#define HW_XFER_H

#include "plugin/core/channel.h"

/* Values of hw_xfer.status beside the HAUL_* ones. */
enum { HW_XFER_NEW = 2, HW_XFER_RELEASED = 3 };

enum hw_phase {
    HW_PHASE_IDLE,
    HW_PHASE_MARK,  /* behind a CUDA event */
    HW_PHASE_FENCE, /* behind earlier transfers */
    HW_PHASE_ROUTE, /* without a path yet */
    HW_PHASE_DATA,
    HW_PHASE_SIGNAL, /* a lane carries the signal */
    HW_PHASE_ACK,    /* the target carries out HW_FRAME_FINISH */
};

/* The segments that go from one kind of memory to one other, and so over one lane. */
struct hw_part {
    struct hw_plan plan;
    struct hw_xfer *xfer;

    /* Its route, which later posts reuse. */
    struct hw_track *track;
    LIST_ENTRY(hw_part) route_entry;
    void **mems;
    struct hw_key **keys;
    void *cache;
    bool settle;
    int engine; /* these three outlast the route, for the report */
    const char *lane_name;
    char *why;

    TAILQ_ENTRY(hw_part) queue_entry;
    bool queued;
    struct hw_cursor cursor;
};

/* What xfer_post() was given. The poster writes it, and the session reads it from admission on. */
struct hw_post {
    uint32_t flags;
    void *message;
    size_t message_length;
    size_t message_room;
    struct hw_area *signal_region;
    struct hw_signal signal;
    uint64_t user_data;
    struct hw_gpu_mark *mark;
    struct hw_event *event;
    int64_t time;
};

#define HW_POST_SIGNAL (HAUL_POST_SIGNAL_ADD | HAUL_POST_SIGNAL_SET)

struct hw_xfer {
    struct hw_object object;
    struct hw_session *session;
    bool write;
    uint32_t flags;
    uint32_t sm_budget;
    uint64_t bytes;
    struct hw_part *parts;
    unsigned part_count;
    uint32_t *pages; /* of both sides, which the parts share */

    atomic_int status;
    struct hw_post post;
    struct hw_xfer *next_posted;

    /* Under the session's lock. */
    enum hw_phase phase;
    TAILQ_ENTRY(hw_xfer) active_entry;
    TAILQ_ENTRY(hw_xfer) queue_entry;
    struct hw_xfer_queue *queue; /* the one that it is in, or NULL */
    struct hw_part signal_part;  /* without segments; routed only if a lane carries signals */
    const struct hw_extent *signal_extent;
    unsigned unsent; /* parts with batches to give */
    unsigned flying;
    int error;
    char *reason;
    bool fenced;
    bool restart;   /* a lane has refused after all: find another path and begin again */
    bool signalled; /* the signal has landed, so it can no longer be cancelled */
    bool notified;
    bool unseen; /* it failed, and the program has not learnt of it */
    bool routed_once;
    uint64_t runs;        /* that have ended */
    uint64_t revocations; /* the agent's, when the local regions were last checked */
    struct hw_stream_waits streams;
};

/* ---- The program's calls. They take the locks. ---- */

int hw_xfer_prepare(struct hw_session *session, const struct haul_xfer_params *params,
                    haul_xfer_t *handle);
int hw_xfer_post(struct hw_xfer *xfer, const struct haul_post_params *params);
int hw_xfer_wait(struct hw_xfer *xfer, int64_t timeout_ns);
/* Its status as the program sees it. A failure counts as seen from then on. */
int hw_xfer_result(struct hw_xfer *xfer);
/* The program has taken the event of that run's failure. */
void hw_xfer_seen(struct hw_xfer *xfer, uint64_t run);
int hw_xfer_cancel(struct hw_xfer *xfer);
int hw_xfer_release(struct hw_xfer *xfer);
void hw_xfer_describe(struct hw_xfer *xfer, struct haul_xfer_info *info);
/* For an agent that has no sessions left. */
void hw_xfers_retire(struct hw_agent *agent);

/* ---- plan.c ---- */

int hw_plan_build(struct hw_xfer *xfer, const struct haul_xfer_params *params);
void hw_plan_free(struct hw_xfer *xfer);
/* `id` may be HW_ALL_REGIONS. */
bool hw_plan_names_remote(const struct hw_plan *plan, uint64_t id);

/* ---- The rest need the session's lock. order.c and finish.c: ---- */

void hw_order_init(struct hw_initiator *initiator);
/* Admits posts and moves transfers on as far as they can go. Slow set-up only with `may_wait`. */
bool hw_order_run(struct hw_session *session, bool may_wait);
bool hw_order_has_work(const struct hw_session *session);
/* Gets an active transfer looked at by the next run. */
void hw_order_schedule(struct hw_xfer *xfer);
/* Puts it in one of the initiator's queues, or with NULL in none. */
void hw_order_move(struct hw_xfer *xfer, struct hw_xfer_queue *queue);
/* Makes an active transfer fail with hw_error() as soon as it has stopped. */
void hw_order_abort(struct hw_xfer *xfer, int status);
void hw_order_abort_all(struct hw_session *session, int status);
/* The link is down. */
void hw_order_lose(struct hw_session *session);
/* Aborts the transfers that use one of our regions. True if none is left. */
bool hw_order_drop_region(struct hw_session *session, const struct hw_extent *region);
void hw_order_on_ack(struct hw_session *session, struct hw_reader *in);

/* The data and any signal on a lane are placed: sends what is left, and ends it. */
void hw_finish_placed(struct hw_xfer *xfer);
/* The one place where a transfer ends. It may be freed or posted again at once. */
void hw_finish(struct hw_xfer *xfer);
/* Writes the head of HW_FRAME_FINISH, which the message follows. False if there is nothing to do.
 */
bool hw_finish_put(const struct hw_xfer *xfer, struct hw_writer *out);

/* ---- route.c and track.c ---- */

/* Finds a lane for each part. HAUL_PENDING while a connection or a key is on its way. */
int hw_route(struct hw_xfer *xfer, bool may_wait);
void hw_route_drop(struct hw_part *part);
void hw_route_drop_all(struct hw_xfer *xfer);

/* Queues a routed part on its track. */
void hw_track_start(struct hw_part *part);
/* Takes the transfer's parts out of the queues, and asks the lanes to drop its batches. */
void hw_track_halt(struct hw_xfer *xfer);

/* Whether an active transfer reaches that region of the peer's; `id` may be HW_ALL_REGIONS. */
bool hw_xfer_names_remote(const struct hw_xfer *xfer, uint64_t id);

static inline bool hw_xfer_is_moving(const struct hw_xfer *xfer)
{
    return xfer->phase == HW_PHASE_DATA || xfer->phase == HW_PHASE_SIGNAL;
}

static inline const char *hw_xfer_reason(const struct hw_xfer *xfer)
{
    return xfer->reason ? xfer->reason : "it failed, and there was no memory for the reason";
}

#endif
