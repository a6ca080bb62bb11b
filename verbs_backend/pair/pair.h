/*
 * A rail pair connects one of our rails to one of the peer's. It has one queue pair at a time, and
 * gets a new one after each break.
 *
 * Whichever end sees it break destroys its queue pair and sends HV_STOPPED over the session's link,
 * and the other end does the same. That message says which signals and chunks had arrived. Nothing
 * is sent again until both queue pairs are gone, so a retry never races its original. The initiator
 * then offers a new queue pair.
 */
#ifndef HV_PAIR_H
#define HV_PAIR_H

#include "verbs_backend/protocol.h"
#include "verbs_backend/qp/qp.h"

#define HV_MAX_POSTS 128
#define HV_BOTH_NEAR 2

struct hv_conn;
struct hv_slice;

enum hv_pair_state {
    HV_DOWN,
    HV_CREATING,   /* initiator: a worker creates the queue pair */
    HV_OFFERED,    /* initiator: waits for HV_ACCEPT */
    HV_CONNECTING, /* a worker connects it to the peer's */
    HV_PROBING,    /* the first packet has not got through yet */
    HV_UP,
    HV_BREAKING, /* a worker destroys our end */
    HV_STOPPING, /* our end is gone; waits for HV_STOPPED */
};

/* A chain of work requests that ends in a completion. */
struct hv_post {
    struct hv_slice *slice; /* NULL for a probe, a chunk or a control message */
    int64_t time;           /* when it was posted; 0 if it is not measured */
    uint32_t load;          /* the rail pair's load, with this post */
    uint32_t bytes;
    uint32_t requests; /* including the unsignaled ones before it */
};

struct hv_pair {
    struct hv_conn *conn;
    struct hv_rail *rail;
    uint8_t index;
    uint8_t remote; /* the peer's rail */
    enum hv_pair_state state;
    struct hv_qp *qp;
    TAILQ_HEAD(, hv_slice) slices;

    /* The traffic on the present queue pair. A break resets it. */
    struct hv_traffic {
        uint32_t posted; /* this and `completed` index `posts` */
        uint32_t completed;
        uint32_t requests; /* in the send queue */
        uint32_t silent;   /* the unsignaled requests since the last post */
        uint32_t received; /* receives that were used up, and are not yet posted again */
        uint32_t replies;  /* a bit for each signal slot that we owe a reply */
        uint32_t held;     /* a bit for each signal slot whose signal core cannot take yet */
        uint32_t fresh;    /* the held signals that came with HV_SIGNAL_FRESH */
        uint64_t load;     /* hv_load() of its posts */
    } traffic;

    /* How fast it has been, for pick.c. */
    double line_byte_ns;   /* nanoseconds for a byte, at the port's speed */
    double mean_load_ns;   /* nanoseconds for a unit of load */
    double last_load_ns;   /* nanoseconds for a unit of load, in the last post alone */
    int64_t finished;      /* when that post completed */
    int64_t took;          /* how long that post took */
    uint64_t last_arrival; /* hv_conn.arrivals when something last came over it */

    int64_t retry_at;
    int64_t backoff;
    bool proven;   /* it has been up at least once */
    bool failed;   /* it has broken since it was last up, and no key was at fault */
    bool expected; /* it was the first choice for both its rails */
    bool optional; /* the target may decline it */
    bool declined;
    bool wanted; /* it is worth bringing up */
    bool urgent; /* retry it without the long delay for unlikely rails */
    bool has_record;
    uint8_t record[HV_STOPPED_RECORD]; /* from an HV_STOPPED that came while ours was breaking */
    bool warned;                       /* the log says that it is down */
    char reason[HV_REASON_SIZE];
    struct hv_post posts[HV_MAX_POSTS];
};

/* The rails at both ends that can carry some work, and those that are near its memory, as bits. */
struct hv_rail_sets {
    uint32_t local;
    uint32_t remote;
    uint32_t local_near;
    uint32_t remote_near;
    uint16_t qps; /* how many queue pairs on each near rail it could fill; 0 if any one will do */
    uint16_t on_gpu;
};

/*
 * Ranks two rails for some work. Returns how many of them are near its memory, from 0 to
 * HV_BOTH_NEAR, or -1 if they cannot carry it.
 */
static inline int hv_rank(const struct hv_rail_sets *sets, unsigned local, unsigned remote)
{
    if (!hv_has(sets->local, local) || !hv_has(sets->remote, remote))
        return -1;
    return hv_has(sets->local_near, local) + hv_has(sets->remote_near, remote);
}

/*
 * Returns the load that a post puts on a rail pair: its bytes, plus a fixed amount for its
 * overhead.
 */
static inline uint64_t hv_load(uint64_t bytes)
{
    return bytes + 16 * HW_KIB;
}

/*
 * Returns true if the rail pair's queue pair is connected, and may be posted to and polled. The
 * caller holds the connection's lock.
 */
static inline bool hv_pair_has_queues(const struct hv_pair *pair)
{
    return pair->state == HV_UP || pair->state == HV_PROBING;
}

/* ---- pair.c ---- */

/*
 * Creates rail pair number `index`, which is down, between our rail `local` and the peer's rail
 * `remote`. It replaces one with that number, which must be down too. The caller holds the
 * connection's lock. Returns a status.
 */
int hv_pair_add(struct hv_conn *conn, unsigned index, unsigned local, unsigned remote);

/*
 * Returns the earliest time at which a rail pair that is down may be offered again. The caller
 * holds the connection's lock.
 */
int64_t hv_pair_retry_time(const struct hv_pair *pair);

/*
 * Returns true if the rail pair is down, and will be offered again at hv_pair_retry_time(). The
 * caller holds the connection's lock.
 */
bool hv_pair_will_retry(const struct hv_pair *pair);

/*
 * Takes the rail pair down, with hw_error() as the reason: has its queue pair destroyed, and then
 * tells the peer. The caller holds the connection's lock.
 */
void hv_pair_break(struct hv_pair *pair);

/*
 * Checks on a rail pair in HV_BREAKING, and sends HV_STOPPED if its queue pair is gone. The caller
 * holds the connection's lock. Returns true if it did.
 */
bool hv_pair_broken(struct hv_pair *pair);

/*
 * Puts the rail pair in HV_DOWN, and sets when to try again. The delay grows with each failure. The
 * caller holds the connection's lock.
 */
void hv_pair_back_off(struct hv_pair *pair);

/* ---- send_queue.c ---- */

/*
 * Returns how many work requests for data the send queue takes now. Some room is kept for replies
 * and credits. The caller holds the connection's lock.
 */
unsigned hv_pair_room(const struct hv_pair *pair);

/*
 * Posts `count` work requests with one doorbell, and signals only the last. `slice` may be NULL. A
 * failure breaks the rail pair. The caller holds the connection's lock.
 */
void hv_pair_post(struct hv_pair *pair, struct ibv_send_wr *requests, unsigned count,
                  struct hv_slice *slice, uint32_t bytes);

/*
 * Posts an empty write with immediate data. The caller holds the connection's lock. Returns false
 * if the send queue is full.
 */
bool hv_pair_send_immediate(struct hv_pair *pair, uint32_t immediate);

/*
 * Posts a write whose completion shows that a new or idle rail pair works. The caller holds the
 * connection's lock.
 */
void hv_pair_probe(struct hv_pair *pair);

/* ---- pairing.c ---- */

/*
 * Initiator: records that some work needs a rail pair within `sets`, for hv_pairs_plan(). `wide`
 * asks for pairs on all near rails, not just one. The caller holds the connection's lock.
 */
void hv_pairs_want(struct hv_conn *conn, const struct hv_rail_sets *sets, bool wide);

/*
 * Initiator: adds the rail pairs that the recorded demands need, and decides which broken ones to
 * retry. The caller holds the connection's lock. Returns false if nothing was due.
 */
bool hv_pairs_plan(struct hv_conn *conn);

/*
 * Returns true if one of our rails in `locals` has reached one of the peer's in `remotes`, or still
 * may. The caller holds the connection's lock.
 */
bool hv_pair_possible(const struct hv_conn *conn, uint32_t locals, uint32_t remotes);

/* ---- pick.c ---- */

/*
 * Chooses a rail pair for `bytes` in `requests` work requests: of the nearest, the one that would
 * finish first. The caller holds the connection's lock. Returns NULL if that one has no room yet,
 * or none is up.
 */
struct hv_pair *hv_pair_pick(struct hv_conn *conn, const struct hv_rail_sets *sets, uint64_t bytes,
                             unsigned requests);

/*
 * Returns the rail pair that most recently received something, and so is likeliest to work, or NULL
 * if none is up. The caller holds the connection's lock.
 */
struct hv_pair *hv_pair_last_heard(const struct hv_conn *conn);

/*
 * Updates the rail pair's estimated speed from a post that has just completed. The caller holds the
 * connection's lock.
 */
void hv_pair_measure(struct hv_pair *pair, const struct hv_post *post);

/* ---- completion.c ---- */

/*
 * Handles up to 16 of the rail pair's completions. The caller holds the connection's lock. Returns
 * true if there were any, or the CQ has failed.
 */
bool hv_pair_poll(struct hv_pair *pair);

/* ---- setup.c ---- */

/*
 * Takes a rail pair that is not up to its next state, or breaks one whose port went down. The
 * caller holds the connection's lock. Returns true if it did either.
 */
bool hv_pair_advance(struct hv_pair *pair);

/*
 * Handles HV_OFFER, HV_ACCEPT, HV_STOPPED or HV_FULL. The caller holds the connection's lock.
 * Returns a status, which is HAUL_EIO for a malformed message.
 */
int hv_pair_message(struct hv_conn *conn, enum hv_message type, struct hw_reader *in);

#endif
