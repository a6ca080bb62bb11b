/*
 * A rail pair joins one of our rails to one of the peer's, through one queue pair after another.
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
    HV_CREATING,   /* initiator: a worker makes the queue pair */
    HV_OFFERED,    /* initiator: waits for HV_ACCEPT */
    HV_CONNECTING, /* a worker joins it to the peer's */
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
    uint32_t requests; /* including the silent ones before it */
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
        uint32_t silent;   /* those of them that ask for no completion, since the last post */
        uint32_t received; /* receives that were used up, and are not yet posted again */
        uint32_t replies;  /* a bit for each signal slot that we owe a reply */
        uint32_t held;     /* and for each whose signal core cannot take yet */
        uint32_t fresh;    /* of those, the ones that came with HV_SIGNAL_FRESH */
        uint64_t load;     /* hv_load() of its posts */
    } traffic;

    /* How fast it has been, for pick.c. */
    double line_byte_ns;   /* nanoseconds for a byte, at the port's speed */
    double mean_load_ns;   /* nanoseconds for a unit of load */
    double last_load_ns;   /* the same, for the last post alone */
    int64_t finished;      /* when that post completed */
    int64_t took;          /* and how long it took */
    uint64_t last_arrival; /* hv_conn.arrivals when something last came over it */

    int64_t retry_at;
    int64_t backoff;
    bool proven;   /* it has been up */
    bool failed;   /* it has broken since it last was, by no fault of a key's */
    bool expected; /* it was the first choice for both its rails */
    bool optional; /* the target may decline it */
    bool declined;
    bool wanted; /* it is worth bringing up */
    bool urgent; /* and that soon */
    bool has_record;
    uint8_t record[HV_STOPPED_RECORD]; /* of an HV_STOPPED that came while it broke */
    bool warned;                       /* the log says that it is down */
    char reason[HV_REASON_SIZE];
    struct hv_post posts[HV_MAX_POSTS];
};

/*
 * Sets of rails, as bits: those that can carry a piece of work, and those that are near its memory.
 */
struct hv_rail_sets {
    uint32_t local;
    uint32_t remote;
    uint32_t local_near;
    uint32_t remote_near;
    uint16_t qps; /* how many queue pairs on each near rail it could fill; 0 if any one will do */
    uint16_t on_gpu;
};

/* How many of the two rails are near the memory; -1 if they cannot carry the work. */
static inline int hv_rank(const struct hv_rail_sets *sets, unsigned local, unsigned remote)
{
    if (!hv_has(sets->local, local) || !hv_has(sets->remote, remote))
        return -1;
    return hv_has(sets->local_near, local) + hv_has(sets->remote_near, remote);
}

/* What a post costs a rail pair: its bytes, and a fixed amount that stands for its overhead. */
static inline uint64_t hv_load(uint64_t bytes)
{
    return bytes + 16 * HW_KIB;
}

static inline bool hv_pair_has_queues(const struct hv_pair *pair)
{
    return pair->state == HV_UP || pair->state == HV_PROBING;
}

/* pair.c */
/* It takes the place of one that has that index and is down. */
int hv_pair_add(struct hv_conn *conn, unsigned index, unsigned local, unsigned remote);
int64_t hv_pair_retry_time(const struct hv_pair *pair);
/* Whether it will be offered anew at that time. */
bool hv_pair_will_retry(const struct hv_pair *pair);
/* Has its queue pair destroyed and the peer told, with hw_error() as the reason. */
void hv_pair_break(struct hv_pair *pair);
/* Goes on from HV_BREAKING, if the queue pair is gone by now. */
bool hv_pair_broken(struct hv_pair *pair);
/* Leaves it down, and sets when to try again: later after each failure. */
void hv_pair_back_off(struct hv_pair *pair);

/* send_queue.c */
/* How many work requests of bulk data it takes now. */
unsigned hv_pair_room(const struct hv_pair *pair);
/* Rings one doorbell for `count` requests, and asks for one completion. */
void hv_pair_post(struct hv_pair *pair, struct ibv_send_wr *requests, unsigned count,
                  struct hv_slice *slice, uint32_t bytes);
/* Sends immediate data alone. False if there is no room. */
bool hv_pair_send_immediate(struct hv_pair *pair, uint32_t immediate);
/* Posts a write that shows, by its completion, whether an idle rail pair works. */
void hv_pair_probe(struct hv_pair *pair);

/* pairing.c */
/* Notes what some work could use. `wide` asks for all near rails, not just one. */
void hv_pairs_want(struct hv_conn *conn, const struct hv_rail_sets *sets, bool wide);
/* Adds the rail pairs that are due. True if it had to look. */
bool hv_pairs_plan(struct hv_conn *conn);
/* Whether one of `locals` has reached one of `remotes`, or may yet. */
bool hv_pair_possible(const struct hv_conn *conn, uint32_t locals, uint32_t remotes);

/* pick.c */
/*
 * The rail pair that would finish this work first; NULL if that one has no room yet, or none is up.
 */
struct hv_pair *hv_pair_pick(struct hv_conn *conn, const struct hv_rail_sets *sets, uint64_t bytes,
                             unsigned requests);
/* The rail pair that last delivered something, and so works. NULL if none is up. */
struct hv_pair *hv_pair_last_heard(const struct hv_conn *conn);
void hv_pair_measure(struct hv_pair *pair, const struct hv_post *post);

/* completion.c */
/* Handles some completions. True if there were any. */
bool hv_pair_poll(struct hv_pair *pair);

/* setup.c */
/* Takes a rail pair that is not up a step further. True if it did. */
bool hv_pair_advance(struct hv_pair *pair);
int hv_pair_message(struct hv_conn *conn, enum hv_message type, struct hw_reader *in);

#endif
